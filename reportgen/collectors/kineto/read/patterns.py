"""Splits events into their patterns and their running numbers, so that each pattern is decoded only once.

A pattern is an event's text with its times, ids and addresses blanked. Millions of events have a few thousand.
The search for those numbers only guesses. Decoding the patterns proves that it was right.
"""

from collections import defaultdict
from functools import lru_cache
from io import BytesIO
from itertools import chain, count
from typing import NamedTuple

import msgspec
import numpy as np

from reportgen.collectors.kineto.read.arrays import Array
from reportgen.collectors.kineto.read.events import LATEST_US, Blank, Event, Events, decode_one

_OF_EVENTS = ("ts", "dur", "id")
# Keys of `args` that the columns take as whole numbers or ignore: in any event, in operators, and in allocations.
_IDS = ("External id", "external id", "Ev Idx", "Profiler Event Index", "Python id", "Python parent id")
_OF_ANY = (*_IDS, "correlation")
_OF_OPERATORS = (*_OF_ANY, "Sequence number", "Record function id")
_OF_ALLOCATIONS = (*_OF_ANY, "Addr", "Bytes", "Total Allocated", "Total Reserved")
_KEYS = sorted({f'"{key}'.encode()[-8:] for key in (*_OF_EVENTS, *_OF_OPERATORS, *_OF_ALLOCATIONS)})
"""The last eight bytes of each, which are compared as one number."""
_KEY_WORDS = np.array([[int.from_bytes(key, "little")] for key in _KEYS], np.uint64)
_KEY_SHIFTS = np.array([[64 - 8 * len(key)] for key in _KEYS], np.uint64)
_NEAR_A_KEYS_END = np.zeros(1 << 16, bool)
_NEAR_A_KEYS_END[[int.from_bytes(key[-3:-1], "little") for key in _KEYS]] = True

# No valid JSON holds these bytes. A blanked number is one `_BLANK`, and `_FILL` for the rest of its length.
_FILL, _BLANK = b"\0", b"\1"
_MARK = 7_654_321_987_654_321_000
"""While a pattern is decoded, this number and the following ones stand in its blanks."""
_SPACE = b" \t\r\n"
_MOST_DIGITS = 16
_WINDOW = 32
"""So many bytes are looked at from the start of each number."""
_BLANKING = np.array([_FILL * size + b"\xff" * (_WINDOW - size) for size in range(_WINDOW)], f"V{_WINDOW}")
_LAST_DIGITS = np.array([(b"\x0f" * size).rjust(16, b"\0") for size in range(_MOST_DIGITS + 1)], "V16")
_MOSTLY_DISTINCT = 0.9
_FEW_EVENTS = 200


class _Pattern(NamedTuple):
    event: Event
    blanks: int


def by_pattern(piece: bytes) -> Events | None:
    """None if the piece is damaged, is written in an unusual way, or would gain nothing."""
    margin = b" " * _WINDOW
    reader = BytesIO(b"".join((margin, piece, b",", margin)))
    text = np.frombuffer(reader.getbuffer(), np.uint8)
    starts = _event_starts(text)
    if text.min() <= ord(_BLANK) or not len(starts) or reader.read(starts[0]).strip(_SPACE):
        return None
    thousandths = _take_numbers(text, _after_keys(text))
    distinct: dict[bytes, int] = defaultdict(count().__next__)
    texts = map(reader.read, np.diff(starts, append=len(text)).tolist())
    which = np.fromiter(map(distinct.__getitem__, texts), np.intp, len(starts))
    if len(distinct) > max(_MOSTLY_DISTINCT * len(which), _FEW_EVENTS):
        return None
    patterns = [pattern for pattern in map(_pattern, distinct) if pattern is not None]
    if len(patterns) < len(distinct):
        return None
    blanks = np.array([pattern.blanks for pattern in patterns], np.intp)[which]
    return Events([pattern.event for pattern in patterns], which, np.cumsum(blanks) - blanks, thousandths)


def _event_starts(text: Array) -> Array:
    """The braces that follow no colon, and that a key may follow."""
    braces = np.flatnonzero(text == ord("{"))
    after = text.take(braces + 1)
    is_value = (text.take(braces - 1) == ord(":")) | (text.take(braces - 2) == ord(":"))
    return braces.compress(~is_value & ((after <= ord(" ")) | (after == ord('"'))))


def _windows(text: Array, dtype: str) -> Array:
    """A view with an item that starts at each byte."""
    return np.ndarray(len(text) - np.dtype(dtype).itemsize + 1, dtype, text, strides=(1,))


def _after_keys(text: Array) -> Array:
    """Where the values of the known keys start."""
    # Each position is that of the word before the key's closing quote, nine bytes before a colon.
    words = np.flatnonzero(text[9:] == ord(":"))
    # Two bytes of a key rule out most colons, and cost less to fetch than eight.
    pairs = text[5:].take(words) | text[6:].take(words).astype(np.uint16) << 8
    words = words.compress(_NEAR_A_KEYS_END.take(pairs))
    starts = words.compress((_windows(text, "<u8")[words] >> _KEY_SHIFTS == _KEY_WORDS).any(axis=0)) + 10
    return np.asarray(starts + (text.take(starts) == ord(" ")))


def _take_numbers(text: Array, starts: Array) -> Array:
    """Blanks the plain numbers with at most three decimals that start there, and gives a thousand times each."""
    negative = text.take(starts) == ord("-")
    first = starts + negative
    windows = _windows(text, f"V{_WINDOW}")
    following = windows[first].view(np.uint8)
    are_digits = np.packbits(following - np.uint8(ord("0")) < 10, bitorder="little").view("<u4")
    digits = np.minimum(_lowest_ones(are_digits), _MOST_DIGITS + 1)
    end = first + digits
    whole = _ending_at(text, end, digits)
    plain = (digits > 0) & (digits <= _MOST_DIGITS) & (whole < LATEST_US)
    plain &= (digits == 1) | (following[::_WINDOW] != ord("0"))
    thousandths = whole * 1000
    if len(dots := np.flatnonzero(text.take(end) == ord("."))):
        decimals = _lowest_ones(are_digits[dots] >> (digits[dots] + 1).astype(np.uint32))
        plain[dots] &= (decimals > 0) & (decimals <= 3)
        end[dots] += 1 + decimals
        thousandths[dots] += _ending_at(text, end[dots], decimals) * 10 ** np.maximum(3 - decimals, 0)
    np.negative(thousandths, out=thousandths, where=negative)
    following &= _BLANKING.take((end - first) * plain).view(np.uint8)
    # Windows overlap, but numpy writes them in order, and a later one changes nothing before its own number.
    windows[first] = following.view(windows.dtype)
    text[starts[plain]] = ord(_BLANK)
    return np.asarray(thousandths[plain])


def _lowest_ones(bits: Array) -> Array:
    """How many bits are set before the first that is not."""
    return np.asarray(np.frexp((bits ^ (bits + np.uint32(1))).astype(np.float64))[1] - 1, np.int64)


def _ending_at(text: Array, ends: Array, digits: Array) -> Array:
    """The numbers that end there. Each step joins neighbours: digits to pairs, to fours, and to eights."""
    parts = _windows(text, "V16")[ends - 16].view("<u8") & _LAST_DIGITS.take(digits, mode="clip").view("<u8")
    for size, kept in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0x00000000FFFFFFFF)):
        parts *= np.uint64((10**size << 8 * size) + 1)
        parts >>= np.uint64(8 * size)
        parts &= np.uint64(kept)
    return np.asarray(parts[::2] * 10**8 + parts[1::2]).view(np.int64)


@lru_cache(maxsize=1 << 14)
def _pattern(text: bytes) -> _Pattern | None:
    """Texts that differ only in the length of their numbers share one pattern."""
    return _decoded(text.translate(None, _FILL).rstrip(_SPACE))


@lru_cache(maxsize=1 << 13)
def _decoded(text: bytes) -> _Pattern | None:
    """None unless it is one valid event and a comma, and each blank is where the columns will look for it."""
    first, *parts = text[:-1].split(_BLANK)
    marks = {b"%d" % (_MARK + index): Blank(index) for index in range(len(parts))}
    event = decode_one(b"".join((first, *chain(*zip(marks, parts, strict=True)))))
    if event is None or not text.endswith(b","):
        return None
    is_operator = event.ph == "X" and event.cat in ("cpu_op", "user_annotation", "Operator")
    is_allocation = event.ph in ("i", "X") and (event.cat, event.name) == ("cpu_instant_event", "[memory]")
    event.ts, event.dur = marks.pop(bytes(event.ts), event.ts), marks.pop(bytes(event.dur), event.dur)
    event.id = marks.pop(msgspec.json.encode(event.id), event.id)
    for key in _OF_OPERATORS if is_operator else _OF_ALLOCATIONS if is_allocation else _OF_ANY:
        if type(value := event.args.get(key)) is int:
            event.args[key] = marks.pop(b"%d" % value, value)
    return None if marks else _Pattern(event, len(parts))
