"""Events as JSON gives them. A piece that is not valid is mended event by event."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, compress, pairwise
from typing import Annotated, Any, NamedTuple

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
LATEST_US = 4 * 10**15
_EXACT_FLOAT_US = 2.0**43
"""Below this, a float holds three decimals."""
_NULL = msgspec.Raw(b"null")
_INVALID = (msgspec.DecodeError, UnicodeDecodeError)
# A float this small, like a whole number, gives its nanoseconds exactly. Any other time is read from its text.
_Time = int | Annotated[float, msgspec.Meta(gt=-_EXACT_FLOAT_US, lt=_EXACT_FLOAT_US)] | None
_FIELDS = msgspec.json.Decoder(list[dict[str, msgspec.Raw]])
_TIMES = msgspec.json.Decoder(list[_Time])


class Blank(int):
    """Stands in a pattern for a number that each of its events has of its own. It counts them from 0."""


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: Any = _NULL
    """Like `dur`, the text for `nanoseconds` to read, or a `Blank`."""
    dur: Any = _NULL
    id: Any = None
    args: dict[str, Any] = {}


class _WrittenEvent(Event, gc=False):
    ts: msgspec.Raw = _NULL
    dur: msgspec.Raw = _NULL


@dataclass(frozen=True)
class Events:
    """Events in the order of the file. Those that are alike but for their `Blank`s share a pattern."""

    patterns: list[Event]
    """In the order of their first appearance."""
    which: Array
    """Each event's pattern."""
    first: Array
    """Where each event's numbers start in `thousandths`."""
    thousandths: Array
    """A thousand times the number behind each blank."""

    @classmethod
    def apart(cls, events: list[Event]) -> "Events":
        """Each is its own pattern, without blanks."""
        return cls(events, np.arange(len(events)), np.zeros(len(events), np.intp), np.zeros(0, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        patterns = {id(each): each for part in parts for each in part.patterns}
        numbers = {key: number for number, key in enumerate(patterns)}
        which = [
            np.array([numbers[id(each)] for each in part.patterns], np.intp)[part.which] for part in parts
        ]
        before = np.cumsum([0, *(len(part.thousandths) for part in parts)])
        return cls(
            list(patterns.values()),
            np.concatenate(which),
            np.concatenate([part.first + offset for part, offset in zip(parts, before, strict=False)]),
            np.concatenate([part.thousandths for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.which)

    @property
    def counts(self) -> list[int]:
        """How many events each pattern has."""
        return list(np.bincount(self.which).tolist())

    def only(self, wanted: Sequence[bool] | Array) -> "Events":
        """The events of these patterns."""
        rows = np.flatnonzero(np.asarray(wanted, bool).take(self.which))
        which = (np.cumsum(wanted, dtype=np.intp) - 1).take(self.which[rows])
        return Events(list(compress(self.patterns, wanted)), which, self.first[rows], self.thousandths)

    def column(self, of_patterns: Sequence[Any] | Array, dtype: type | None = None) -> Array:
        return np.asarray(of_patterns, dtype).take(self.which)

    def times(self, of_patterns: Sequence[Any]) -> Array:
        """In nanoseconds, from `ts` or `dur`."""
        return self._filled(of_patterns, nanoseconds, lambda thousandths: thousandths)

    def integers(self, of_patterns: Sequence[Any], default: int = -1) -> Array:
        """Like `int`, it rounds towards zero."""
        return self._filled(
            of_patterns,
            lambda values: _integers(values, default),
            lambda own: (own + 999 * (own < 0)) // 1000,
        )

    def _filled(
        self, values: Sequence[Any], parse: Callable[[Sequence[Any]], Array], scale: Callable[[Array], Array]
    ) -> Array:
        stated = [value for value in values if type(value) is not Blank]
        if len(stated) == len(values):
            return self.column(parse(values))
        blanks = np.array([value if type(value) is Blank else -1 for value in values])
        own = scale(self.thousandths.take(self.first + self.column(blanks), mode="clip"))
        if not stated:
            return own
        parsed = np.zeros(len(values), np.int64)
        parsed[blanks < 0] = parse(stated)
        return np.where(self.column(blanks < 0), self.column(parsed), own)


class Decoded(NamedTuple):
    events: list[Event]
    repaired: int = 0
    lost: int = 0
    example: str = ""
    """The name of the first repaired event."""
    trailer: bytes = b""
    """The text from the end of the list on, if more objects like events follow that end."""


_EVENTS: msgspec.json.Decoder[list[Event]] = msgspec.json.Decoder(list[_WrittenEvent])


def decode_one(text: bytes) -> Event | None:
    """None unless the text is one valid event."""
    with suppress(*_INVALID, ValueError):
        (event,) = _EVENTS.decode(b"[" + text + b"]")
        return event
    return None


def decode(piece: bytes) -> Decoded:
    with suppress(*_INVALID):
        return Decoded(_EVENTS.decode(b"".join((b"[", piece, b"]"))))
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
    event = _WrittenEvent(ts=fields.get("ts", _NULL), dur=fields.get("dur", _NULL))
    for key in ("ph", "cat", "name", "pid", "tid", "id"):
        value = msgspec.json.decode(fields.get(key, _NULL))
        if value is not None:
            setattr(event, key, value if isinstance(value, int) and key.endswith("id") else str(value))
    args = msgspec.json.decode(fields.get("args", _NULL))
    event.args = args if isinstance(args, dict) else {}
    return event


def integer(value: Any, default: int = -1) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        number = int(value, 16) if isinstance(value, str) and value.startswith("0x") else int(value)
        return number if abs(number) < 2**63 else number % 2**63
    return default


def _integers(values: Sequence[Any], default: int) -> Array:
    try:
        return _whole_numbers(values)
    except struct.error:
        return np.array([integer(value, default) for value in values], np.int64)


def _whole_numbers(values: Sequence[Any]) -> Array:
    """Twice as fast as numpy. It raises `struct.error` where numpy would round a float or parse a text."""
    # Python converts a large number faster to "n", the size of a pointer, than to "q".
    return np.frombuffer(struct.pack(f"{len(values)}n", *values), np.intp).astype(np.int64, copy=False)


def nanoseconds(microseconds: Sequence[Any]) -> Array:
    """Exact, from numbers or from their text. `NO_TIME` stands for what is no time."""
    if microseconds and isinstance(microseconds[0], msgspec.Raw):
        with suppress(msgspec.DecodeError):
            microseconds = _TIMES.decode(b"[" + b",".join(microseconds) + b"]")
    with suppress(struct.error):
        whole = _whole_numbers(microseconds)
        return np.where((whole > -LATEST_US) & (whole < LATEST_US), whole * 1000, NO_TIME)
    with suppress(struct.error):
        values = np.frombuffer(struct.pack(f"{len(microseconds)}d", *microseconds))
        if np.abs(values).max() < _EXACT_FLOAT_US:
            fraction, integer = np.modf(values)
            return np.asarray(integer.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64))
    return np.fromiter(map(_exact, microseconds), np.int64, len(microseconds))


def _exact(time: _Time | msgspec.Raw) -> int:
    with suppress(ArithmeticError, ValueError):
        value = Decimal(bytes(time).strip(b'"').decode() if isinstance(time, msgspec.Raw) else str(time))
        if abs(value) < LATEST_US:
            return round(value * 1000)
    return NO_TIME
