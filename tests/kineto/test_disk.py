"""The columns of a large trace, in temporary files. Here every column counts as large."""

import mmap
import tempfile
import threading

import numpy as np
import pytest

from reportgen.collectors.kineto import model
from reportgen.collectors.kineto.job import tasks
from reportgen.collectors.kineto.read import disk
from reportgen.errors import ReportgenError
from tests.kineto.random_traces import everything
from tests.kineto.writing import read, save
from tests.support import ROOT

EXAMPLE = ROOT / "configs" / "inputs" / "kineto" / "train_slow.json.gz"


def test_columns_on_disk_give_the_same_facts(tmp_path, monkeypatch):
    paths = [EXAMPLE, save(tmp_path, everything())]
    in_memory = [read(path) for path in paths]
    monkeypatch.setattr(disk, "LARGE_BYTES", 200)
    assert [read(path) for path in paths] == in_memory


def test_a_second_thread_gives_the_same_facts_and_is_not_used_with_columns_on_disk(tmp_path, monkeypatch):
    paths, threads, detail = [EXAMPLE, save(tmp_path, everything())], [], tasks.detail
    alone = [read(path) for path in paths]

    def watched(rank, bars):
        threads.append(threading.current_thread())
        return detail(rank, bars)

    monkeypatch.setattr(model, "_WORTH_A_THREAD_EVENTS", 0)
    monkeypatch.setattr(tasks, "detail", watched)
    assert [read(path, cores=2) for path in paths] == alone
    assert threads and threading.current_thread() not in threads
    monkeypatch.setattr(disk, "LARGE_BYTES", 200)
    read(EXAMPLE, cores=2)
    assert threads[-1] is threading.current_thread()


def test_what_the_analysis_keeps_goes_to_disk_and_no_file_outlives_it(monkeypatch):
    monkeypatch.setattr(disk, "LARGE_BYTES", 200)
    bases, summarise = [], tasks.summarise

    def watched(rank, bars):
        summary = summarise(rank, bars)
        kept = (rank.trace.host.start, rank.run.host_step, rank.run.host_called, rank.busy.start)
        bases.extend(type(column.base) for column in kept)
        return summary

    monkeypatch.setattr(tasks, "summarise", watched)
    read(EXAMPLE)
    assert bases == [mmap.mmap] * 4 and not disk._mappings


@pytest.mark.parametrize("parts", [[[], [4, 4], [], [4]], [[4, 4], [4, 5], [4]], [[5], [4]], [[]]])
def test_a_growing_column_is_its_parts_joined(monkeypatch, parts):
    monkeypatch.setattr(disk, "LARGE_BYTES", 10)
    column = disk.Growing()
    for part in parts:
        column.add(np.array(part, np.int32))
    whole = column.whole()
    column.close()
    assert (whole.tolist(), whole.dtype) == ([each for part in parts for each in part], np.int32)


def test_a_temporary_folder_that_cannot_be_written_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "LARGE_BYTES", 200)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(ReportgenError, match="set TMPDIR"):
        read(EXAMPLE)
