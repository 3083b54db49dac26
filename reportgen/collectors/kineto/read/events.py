"""Decodes one piece into events. A piece that is not valid is mended event by event."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, pairwise
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.read.pieces import (
    BETWEEN_EVENTS,
    completed,
    end_of_events,
    ends_the_trace,
    first_document,
)
from reportgen.collectors.kineto.read.repair import mendings

NO_TIME = np.iinfo(np.int64).min
_LATEST_US = 4e15
_EXACT_FLOAT_US = 2.0**43
"""Below this, a float holds three decimals."""
_NULL = msgspec.Raw(b"null")
_INVALID = (msgspec.DecodeError, UnicodeDecodeError)
# A float this small, like a whole number, gives its nanoseconds exactly. Any other time is read from its text.
_Time = int | Annotated[float, msgspec.Meta(gt=-_EXACT_FLOAT_US, lt=_EXACT_FLOAT_US)] | None
_FIELDS = msgspec.json.Decoder(list[dict[str, msgspec.Raw]])
_TIMES = msgspec.json.Decoder(list[_Time])


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: Any = _NULL
    """Like `dur`, for `nanoseconds` to read."""
    dur: Any = _NULL
    id: Any = None
    args: dict[str, Any] = {}


class _UsualEvent(Event, gc=False):
    """It is decoded faster: the times are parsed once, and a literal makes no new string to allocate and hash."""

    ph: Literal["", "X", "i", "s", "f", "M"] = ""
    cat: Literal[
        "", "Trace", "overhead", "cpu_op", "user_annotation", "python_function", "cpu_instant_event", "fwdbwd",
        "cuda_runtime", "cuda_driver", "cuda_sync", "cuda_event", "xpu_runtime", "ac2g",
        "kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation",
    ] = ""  # fmt: skip
    ts: _Time = None
    dur: _Time = None


class _AnyEvent(Event, gc=False):
    ts: msgspec.Raw = _NULL
    dur: msgspec.Raw = _NULL


class Decoded(NamedTuple):
    events: list[Event]
    repaired: int = 0
    lost: int = 0
    example: str = ""
    """The name of the first repaired event."""
    trailer: bytes = b""
    """The text from the end of the list on, if more objects like events follow that end."""


_USUAL_EVENTS: msgspec.json.Decoder[list[Event]] = msgspec.json.Decoder(list[_UsualEvent])
_EVENTS: msgspec.json.Decoder[list[Event]] = msgspec.json.Decoder(list[_AnyEvent])


def decode(piece: bytes) -> Decoded:
    listed = b"".join((b"[", piece, b"]"))
    for decoder in (_USUAL_EVENTS, _EVENTS):
        with suppress(*_INVALID):
            return Decoded(decoder.decode(listed))
    events: list[Event] = []
    repaired, lost, example = 0, 0, ""
    cuts = [(0, 0), *(found.span() for found in BETWEEN_EVENTS.finditer(piece)), (len(piece), 0)]
    for (_, start), (end, _) in pairwise(cuts):
        text = piece[start : end + 1]
        if b"]" in text and _events(b"[" + text + b"]") is None and (last := _last_event(text, piece, start)):
            return Decoded(events + last[0], repaired, lost, example, last[1])
        for attempt, version in enumerate(chain([text], mendings(text))):
            if (found := _events(b"[" + version + b"]")) is not None:
                events += found
                if attempt and found:
                    repaired, example = repaired + 1, example or found[0].name
                break
        else:
            lost += max(text.count(b'"ph"'), 1)
    # Each event was sound, so the fault lay in the commas between them.
    return Decoded(events, repaired or int(not lost), lost, example)


def _last_event(text: bytes, piece: bytes, start: int) -> tuple[list[Event], bytes] | None:
    """If the trace ends in `text`, which stands at `start` in the piece: its last event, and what follows."""
    _, end = end_of_events(text)
    found = None if end is None else _events(b"[" + text[:end] + b"]")
    if end is None or not found or found[-1].ts == _NULL:
        return None
    trailer = piece[start + end :]
    # A bracket in a name that was not escaped can look like the end. What follows it is then no valid JSON.
    is_end = ends_the_trace(trailer) or first_document(b'{"":[' + completed(text[end:])) is not None
    return (found, trailer) if is_end else None


def _events(text: bytes) -> list[Event] | None:
    try:
        return _EVENTS.decode(text)
    except msgspec.ValidationError:
        with suppress(*_INVALID):
            return [_coerced(fields) for fields in _FIELDS.decode(text)]
    except _INVALID:
        pass
    return None


def _coerced(fields: dict[str, msgspec.Raw]) -> Event:
    """An event whose fields have unusual types, such as a number for a name."""
    event = _AnyEvent(ts=fields.get("ts", _NULL), dur=fields.get("dur", _NULL))
    for key in ("ph", "cat", "name", "pid", "tid", "id"):
        value = msgspec.json.decode(fields.get(key, _NULL))
        if value is not None:
            setattr(event, key, value if isinstance(value, int) and key.endswith("id") else str(value))
    args = msgspec.json.decode(fields.get("args", _NULL))
    event.args = args if isinstance(args, dict) else {}
    return event


def whole_numbers(values: Sequence[Any]) -> Array:
    """Twice as fast as numpy. It raises `struct.error` where numpy would round a float or parse a text."""
    # Python converts a large number faster to "n", the size of a pointer, than to "q".
    return np.frombuffer(struct.pack(f"{len(values)}n", *values), np.intp).astype(np.int64, copy=False)


def nanoseconds(microseconds: Sequence[Any]) -> Array:
    """Exact, from numbers or from their text. `NO_TIME` stands for what is no time."""
    if microseconds and isinstance(microseconds[0], msgspec.Raw):
        with suppress(msgspec.DecodeError):
            microseconds = _TIMES.decode(b"[" + b",".join(microseconds) + b"]")
    with suppress(struct.error):
        whole = whole_numbers(microseconds)
        return np.where((whole > -_LATEST_US) & (whole < _LATEST_US), whole * 1000, NO_TIME)
    with suppress(struct.error):
        values = np.frombuffer(struct.pack(f"{len(microseconds)}d", *microseconds))
        if np.abs(values).max() < _EXACT_FLOAT_US:
            fraction, integer = np.modf(values)
            return np.asarray(integer.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64))
    return np.fromiter(map(_exact, microseconds), np.int64, len(microseconds))


def _exact(time: _Time | msgspec.Raw) -> int:
    with suppress(ArithmeticError, ValueError):
        value = Decimal(bytes(time).strip(b'"').decode() if isinstance(time, msgspec.Raw) else str(time))
        if abs(value) < int(_LATEST_US):
            return round(value * 1000)
    return NO_TIME
