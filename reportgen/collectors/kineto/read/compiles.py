"""torch's own account of its compiles, which `record`, `profile` and `reportgen run` keep in a trace's metadata."""

import re
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from reportgen.collectors.kineto.facts import CompileCause
from reportgen.core.text import one_line
from reportgen.model import Record

_MOST_ENTRIES = 2000
_LONGEST = 200
_LONGEST_GUARD = 1000
_GUARD = re.compile(
    r"(?:\d+/\d+: )?(?P<check>.*?)"
    r"(?:\s+# (?P<code>.*?)\s+# (?P<file>\S+):(?P<line>\d{1,9}) in .*|\s+# .*)?"
)
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.*?)(?:_at_\d+)+")
_HINT = re.compile(r"^\s*Hint: (.*)", re.MULTILINE)
# torch gives its reasons only as text. The first pattern that is found names the topic.
_GUARD_TOPICS = {
    "mode": r"^GLOBAL_STATE changed|\.training\b",
    "size": r"(size|stride) mismatch|\.size\(\)\[",
    "tensor": r"^tensor '|^expected type of",
    "length": r"^len\(",
    "text": r"== ['\"]",
    "number": r"== -?\d",
    "object": r"^___check_(obj|type)_id",
}
_BREAK_TOPICS = {
    "branch": r"Data-dependent branching|generic_jump",
    "item": r"Tensor\.(item|tolist)\(\)|Data dependent operator",
    "shape": r"Dynamic shape operator",
    "print": r"builtin operator `print`|[Ll]ogging\.Logger",
}
_BREAK_WORDS = {"branch": "a branch on a tensor's value", "print": "printing or logging"}


class _Frame(Record, frozen=True):
    file: str
    line: int
    code: str = ""


class _Entry(Record, frozen=True):
    kind: str
    step: int | None = None
    id: str = ""
    function: str = ""
    file: str = ""
    line: int = 0
    time_us: float = 0
    guard: str = ""
    failure: str = ""
    failed_at: _Frame | None = None


def read_causes(account: object) -> tuple[CompileCause, ...] | None:
    """One for each place and kind of reason. None if the trace has no account."""
    try:
        entries = msgspec.convert(account, list[_Entry])[:_MOST_ENTRIES]
    except msgspec.ValidationError:
        return None
    causes: dict[tuple[str, ...], CompileCause] = {}
    for cause in _causes(entries):
        is_break = cause.kind == "break"
        # torch reports a break again for each caller, and with each recompile.
        key = (cause.place,) if is_break else (cause.function, cause.place, cause.topic)
        if not (first := causes.get(key)):
            causes[key] = cause
        elif is_break:
            causes[key] = cause if cause.is_eager else first
        else:
            sums = {"count": first.count + cause.count, "time_us": first.time_us + cause.time_us}
            causes[key] = replace(
                first, **sums, last_step=cause.last_step, is_eager=first.is_eager or cause.is_eager
            )
    return tuple(causes.values())


def _causes(entries: list[_Entry]) -> Iterator[CompileCause]:
    functions: dict[str, _Entry] = {}
    for entry in entries:
        # A compile that the limit refused does not name its function.
        named = functions.setdefault(entry.id.partition("/")[0], entry)
        if entry.guard:
            yield _recompile(entry, entry if entry.function else named)
        if entry.failed_at and entry.failure and entry.function:
            yield _graph_break(entry, entry.failed_at)


def _recompile(entry: _Entry, function: _Entry) -> CompileCause:
    found = _GUARD.fullmatch(" ".join(entry.guard.partition("\n")[0][:_LONGEST_GUARD].split()))
    assert found
    has_line = found["file"] and "/torch/" not in found["file"]
    is_refused = bool(entry.failure) and not entry.function
    return CompileCause(
        kind="recompile",
        topic=_topic(_GUARD_TOPICS, found["check"]),
        function=_function(function),
        place=_place(found["file"], int(found["line"])) if has_line else _place(function.file, function.line),
        code=one_line(found["code"] if has_line else "", _LONGEST),
        reason=one_line(found["check"], _LONGEST),
        count=0 if is_refused else 1,
        time_us=entry.time_us,
        last_step=entry.step,
        is_eager=is_refused,
    )


def _graph_break(entry: _Entry, frame: _Frame) -> CompileCause:
    topic, hint = _topic(_BREAK_TOPICS, entry.failure), _HINT.search(entry.failure)
    title = entry.failure.partition("\n")[0].removeprefix("Unsupported: ")
    return CompileCause(
        kind="break",
        topic=topic,
        function=_function(entry),
        place=_place(frame.file, frame.line),
        code=one_line(frame.code, _LONGEST),
        reason=_BREAK_WORDS.get(topic) or one_line(title, _LONGEST),
        count=1,
        last_step=entry.step,
        # Where torch cannot resume, as inside a loop, it gives up the whole function.
        is_eager=entry.kind == "compile",
        hint=one_line(hint[1], 2 * _LONGEST) if hint and not topic else "",
    )


def _topic(topics: dict[str, str], text: str) -> str:
    return next((topic for topic, pattern in topics.items() if re.search(pattern, text)), "")


def _function(entry: _Entry) -> str:
    resumed = _RESUMED.fullmatch(entry.function[:_LONGEST])
    return one_line(resumed[1] if resumed else entry.function, _LONGEST)


def _place(file: str, line: int) -> str:
    """torch cuts the start off a long path, so only the file's name is sure."""
    name = re.split(r"[/\\]", file)[-1]
    return f"{one_line(name, _LONGEST)}:{line}" if name else ""
