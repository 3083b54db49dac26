"""Decodes one trace in several processes. This one decompresses it, and decodes what the others have no time for.

Threads gain little here, because too much of the work holds Python's lock.
"""

import pickle
import tempfile
from collections import deque
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from reportgen.collectors.kineto.read.columns import Batch, read_pieces
from reportgen.collectors.kineto.read.pieces import Pieces, Stream
from reportgen.core.processes import start_method

MOST_DECODERS = 5
"""More would wait for the one that decompresses."""
PIECES_ALONE = {"fork": 30, "spawn": 400}
"""A shorter trace is decoded in less time than other processes take to start."""
_PIECES_A_BATCH = 16
_BATCHES_EACH = 2
_MOST_WAITING = 10


class _Sent(NamedTuple):
    future: Future[None]
    file: Path


def decoded(pieces: Pieces, stream: Stream, cores: int) -> Generator[tuple[list[bytes], Batch], None, None]:
    """Each with its text, in order. If another process fails, this one does its share, and so meets any error."""
    unread = iter(pieces)
    batches = iter(lambda: list(islice(unread, _PIECES_A_BATCH)), [])
    if not (first := next(batches, None)):
        return
    expected = len(first) * stream.file_bytes / max(stream.read_bytes, 1)
    waiting: deque[tuple[list[bytes], Batch | _Sent]] = deque()
    with ExitStack() as running:
        others = _Others(
            min(cores, MOST_DECODERS) - 1 if expected >= PIECES_ALONE[start_method()] else 0, running
        )
        for texts in chain([first], batches):
            waiting.append((texts, others.send(texts) or read_pieces(texts)))
            while waiting and (len(waiting) > _MOST_WAITING or not _is_running(waiting[0][1])):
                yield others.finished(*waiting.popleft())
        yield from (others.finished(*each) for each in waiting)


def _is_running(batch: Batch | _Sent) -> bool:
    return isinstance(batch, _Sent) and not batch.future.done()


class _Others:
    """Text and columns travel in files that are used again and again. On a pipe, each side would wait for the other."""

    def __init__(self, processes: int, running: ExitStack) -> None:
        self._sent: list[_Sent] = []
        self._free: list[Path] = []
        self._most = _BATCHES_EACH * processes
        if processes > 0:
            from concurrent.futures import ProcessPoolExecutor
            from multiprocessing import get_context

            with suppress(OSError, NotImplementedError):
                folder = running.enter_context(tempfile.TemporaryDirectory())
                self._pool = running.enter_context(
                    ProcessPoolExecutor(processes, get_context(start_method()))
                )
                self._free = [Path(folder, str(number)) for number in range(_MOST_WAITING + 1)]

    def send(self, texts: list[bytes]) -> _Sent | None:
        """None if they are busy, or have failed."""
        self._sent = list(filter(_is_running, self._sent))
        if self._free and len(self._sent) < self._most:
            with suppress(BrokenExecutor, OSError):
                (file := self._free.pop()).touch()
                with file.open("r+b") as stream:
                    stream.writelines(texts)
                self._sent.append(_Sent(self._pool.submit(_decode_in, file, [*map(len, texts)]), file))
                return self._sent[-1]
        return None

    def finished(self, texts: list[bytes], batch: Batch | _Sent) -> tuple[list[bytes], Batch]:
        if isinstance(batch, Batch):
            return texts, batch
        if batch.future.exception():
            return texts, read_pieces(texts)
        self._free.append(batch.file)
        with batch.file.open("rb") as stream:
            return texts, pickle.load(stream)


def _decode_in(file: Path, sizes: list[int]) -> None:
    with file.open("r+b") as stream:
        batch = read_pieces(list(map(stream.read, sizes)))
        stream.seek(0)
        pickle.dump(batch, stream, pickle.HIGHEST_PROTOCOL)
