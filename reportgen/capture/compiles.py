"""Keeps torch's own account of each compile and each graph break. It changes none of torch's logging."""

import linecache
import sys
from pathlib import Path
from typing import Any

import torch

_MOST_RECORDS = 1000
_LONGEST_REASON = 1500
_NOT_THE_USERS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))


class CompileLog:
    """torch keeps only its latest records, so `news` should be called after every step."""

    def __init__(self) -> None:
        self._last: Any = None
        self._breaks_seen = 0

    def news(self, step: int | None) -> list[dict[str, Any]]:
        """What torch has compiled since the last call, as the entries of a trace's `reportgen_compiles`."""
        # If nothing has imported it, nothing has compiled. The import would take seconds.
        utils = sys.modules.get("torch._dynamo.utils")
        if not (utils and (records := utils.get_compilation_metrics())) or records[-1] is self._last:
            return []
        if self._last is None and utils._compilation_metrics.maxlen < _MOST_RECORDS:
            utils.set_compilation_metrics_limit(_MOST_RECORDS)
        start = next((index + 1 for index, each in enumerate(records) if each is self._last), 0)
        breaks = utils.graph_break_reasons
        # `torch._dynamo.reset()` empties that list.
        new_breaks = breaks[self._breaks_seen :] if len(breaks) >= self._breaks_seen else breaks
        self._last, self._breaks_seen = records[-1], len(breaks)
        entries = [*map(_compile, records[start:]), *filter(None, map(_graph_break, new_breaks))]
        return [entry | {"step": step} for entry in entries]


def _compile(record: Any) -> dict[str, Any]:
    failed_at = record.fail_user_frame_filename, record.fail_user_frame_lineno
    entry = {
        "kind": "compile",
        "id": str(record.compile_id),
        "function": record.co_name,
        "file": record.co_filename,
        "line": record.co_firstlineno,
        "time_us": record.duration_us,
        "guard": (record.recompile_reason or "")[:_LONGEST_REASON],
        "failure": f"{record.fail_type}: {record.fail_reason}"[:_LONGEST_REASON] if record.fail_type else "",
        "failed_at": _frame(*failed_at) if all(failed_at) else None,
    }
    return {key: value for key, value in entry.items() if value}


def _graph_break(reason: Any) -> dict[str, Any] | None:
    frames = [frame for frame in reason.user_stack if not frame.filename.startswith(_NOT_THE_USERS)]
    # torch's optimisers break the graph on purpose, and so does our own hook around them.
    if not frames or any("/torch/optim/" in frame.filename for frame in reason.user_stack):
        return None
    return {
        "kind": "break",
        "function": reason.user_stack[0].name,
        "file": reason.user_stack[0].filename,
        "failure": reason.reason[:_LONGEST_REASON],
        "failed_at": _frame(frames[-1].filename, frames[-1].lineno),
    }


def _frame(file: str, line: int) -> dict[str, Any]:
    return {"file": file, "line": line, "code": linecache.getline(file, line).strip()[:200]}
