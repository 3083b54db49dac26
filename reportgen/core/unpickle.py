"""Reads a pickle as data. Nothing that it names is imported or called.

`pickle.Unpickler` with a restricted `find_class` is not enough: ten bytes make it allocate gigabytes for
its memo, and a deeply nested dict key overflows the C stack when it is hashed. So the standard reader gets
only bytes that a pattern has shown to be harmless, and a slower reader of our own gets the rest.
"""

import pickle
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np

from reportgen.core.limits import Limits
from reportgen.core.text import code
from reportgen.errors import InputError

_OBJECT_BYTES = 200
_REFERENCE_BYTES = 8
_INTEGER_BYTES = 40
_DICT_CLASSES = {"collections.OrderedDict", "collections.defaultdict"}
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)\d?")
# Tokens and ancestor lists are nearly all of a trie file, so runs of them are decoded at once.
_INTEGERS = re.compile(rb"(?:K.|M..|J....){1,1000}", re.DOTALL)
_SHORT_GETS = re.compile(rb"(?:h.){1,1000}", re.DOTALL)
_LONG_GETS = re.compile(rb"(?:j....){1,1000}", re.DOTALL)
_DAMAGE = (ValueError, LookupError, TypeError, OverflowError, MemoryError, DeprecationWarning)
_FEWEST_BYTES_A_CONTAINER = 8
_SCAN_BYTES = 1 << 18


@dataclass(eq=False, slots=True, repr=False)
class Placeholder:
    """Stands for a class, a function, or what calling one would have made."""

    name: str
    arguments: tuple[Any, ...] = ()
    state: Any = None


def unpickle(data: bytes, name: str, limits: Limits) -> Any:
    """Plain values, lists, tuples and dicts. A set becomes a list, and any other object a `Placeholder`."""
    return _Machine(data, name, limits).load()


def unpickle_plain(data: bytes, name: str, limits: Limits) -> Any:
    """For a pickle that must name no class. It reads large ones almost as fast as `pickle.loads` does.

    A tuple may come back as a list, so that hashing any part of the result is safe.
    """
    end = _harmless_bytes(data)
    if data[end : end + 1] == pickle.STOP and _containers(data) * _FEWEST_BYTES_A_CONTAINER <= len(data):
        try:
            return pickle.loads(data)
        except (*_DAMAGE, pickle.UnpicklingError, AttributeError):
            raise InputError(f"{name}: the pickle is damaged or cut short; dump it again") from None
    machine = _PlainMachine(data, name, limits)
    # The slow reader would need minutes to reach the place where a large file breaks off or names a class.
    machine.look_ahead(end)
    return machine.load()


def _harmless_bytes(data: bytes) -> int:
    """How far the pickle has only numbers, strings, lists, dicts, pairs of small integers and a small memo."""

    def sized(lengths: range, padding: bytes = b"") -> bytes:
        return b"(?:%b)" % b"|".join(rb"\x%02x%b.{%d}" % (length, padding, length) for length in lengths)

    # The commonest come first. A turn of the outer loop is slow, so frequent neighbours share one.
    high, low = divmod(min(len(data) >> 16, 0xFFFF), 256)
    opcodes = [
        rb"j....(?:j....(?:j....j....j....j....|)|)",
        rb"h.(?:h.(?:h.h.h.h.|)|)",
        rb"\x8a(?:\x06......|\x07.......|%b)" % sized(range(9)),
        rb"K.(?:K.\x86|)",
        rb"[\]}(\x94ueasN\x88\x89)]+",
        rb"J....",
        rb"\x8c" + sized(range(256)),
        rb"M..(?:K.\x86|)",
        rb"q.",
        rb"r...[\x00-\x%02x]" % high if high else rb"r..[\x00-\x%02x]\x00" % low,
        rb"X" + sized(range(256), rb"\0\0\0"),
        rb"[G\x95].{8}",
        rb"\x80.",
    ]
    # Before Python 3.11.5 a possessive loop can end inside a turn, so this one is bounded instead.
    pattern = re.compile(b"(?:%b){1,200}" % b"|".join(opcodes), re.DOTALL)
    end = 0
    while True:
        while run := pattern.match(data, end):
            end = run.end()
        after = end + 5 + int.from_bytes(data[end + 1 : end + 5], "little")
        if data[end : end + 1] != pickle.BINUNICODE or after > len(data):
            return end
        end = after


def _containers(data: bytes) -> int:
    """An upper bound on the lists and dicts. One byte makes one, and it can take over 200 bytes of memory."""
    codes = np.frombuffer(data, np.uint8)
    pieces = (codes[start : start + _SCAN_BYTES] for start in range(0, len(codes), _SCAN_BYTES))
    # `]` and `}` differ in one bit.
    return sum(int(np.count_nonzero(piece | 0x20 == ord("}"))) for piece in pieces)


def _key(value: Any) -> Any:
    """Hashing a nested tuple, or many huge integers, can take very long; a dump has no such keys."""
    plain = isinstance(value, str | bytes | None) or (isinstance(value, int) and abs(value) < 1 << 60)
    return value if plain else Placeholder(type(value).__name__)


def _called(target: Any, arguments: Any) -> Any:
    if not isinstance(target, Placeholder):
        raise TypeError
    return {} if target.name in _DICT_CLASSES else Placeholder(target.name, _tuple(arguments))


def _tuple(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        raise TypeError
    return value


class _Machine:
    def __init__(self, data: bytes, name: str, limits: Limits) -> None:
        self.data, self.name, self.limits = data, name, limits
        self.stream = BytesIO(data)
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.spent_bytes = 0

    def load(self) -> Any:
        try:
            return self._run()
        except _DAMAGE:
            raise self._damaged(self.stream.tell()) from None

    def _damaged(self, position: int) -> InputError:
        return InputError(
            f"{self.name}: the pickle is damaged or cut short near byte {position:,}; dump it again"
        )

    def _run(self) -> Any:
        runs: dict[bytes, Callable[[], None]] = {
            **dict.fromkeys((b"K", b"M", b"J"), self._push_integers),
            b"h": lambda: self._push_remembered(_SHORT_GETS, "u1"),
            b"j": lambda: self._push_remembered(_LONG_GETS, "<u4"),
        }
        while (byte := self.stream.read(1)) != pickle.STOP:
            self.spent_bytes += _OBJECT_BYTES
            if byte in runs:
                runs[byte]()
            else:
                opcode = _OPCODES[byte]
                self._step(opcode.name, opcode.arg.reader(self.stream) if opcode.arg else None)
            if self.spent_bytes > self.limits.loaded_bytes:
                self.limits.check("loaded_bytes", self.spent_bytes, f"{self.name}: its unpickled size")
        return self.stack.pop()

    def _take_run(self, pattern: re.Pattern[bytes]) -> bytes:
        run = pattern.match(self.data, self.stream.tell() - 1)
        if not run:
            raise ValueError
        self.stream.seek(run.end())
        return run[0]

    def _push_integers(self) -> None:
        # The pattern matches only integer opcodes, which the standard reader decodes safely.
        values = pickle.loads(pickle.MARK + self._take_run(_INTEGERS) + pickle.LIST + pickle.STOP)
        self.stack += values
        self.spent_bytes += _INTEGER_BYTES * len(values)

    def _push_remembered(self, pattern: re.Pattern[bytes], index_type: str) -> None:
        indices = np.frombuffer(self._take_run(pattern), [("opcode", "u1"), ("index", index_type)])["index"]
        self.stack += map(self.memo.__getitem__, indices.tolist())
        self.spent_bytes += _REFERENCE_BYTES * len(indices)

    def _pop(self, count: int) -> list[Any]:
        if not 0 <= count <= len(self.stack):
            raise IndexError
        start = len(self.stack) - count
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def _pop_to_mark(self) -> list[Any]:
        return self._pop(len(self.stack) - self.marks.pop())

    def _step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self.memo[_key(argument)] = self.stack[-1]
            case "MARK":
                self.marks.append(len(self.stack))
            case "APPEND":
                self._extend(self._pop(1))
            case "APPENDS" | "ADDITEMS":
                self._extend(self._pop_to_mark())
            case "SETITEM":
                self._set_items(self._pop(2))
            case "SETITEMS":
                self._set_items(self._pop_to_mark())
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Placeholder):
                    self.stack[-1].state = state
            case "POP":
                (self.marks if self.marks and self.marks[-1] == len(self.stack) else self.stack).pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "DICT":
                items = self._pop_to_mark()
                self.stack.append({})
                self._set_items(items)
            case "PROTO" | "FRAME":
                pass
            case _:
                self.stack.append(self._value(opcode, argument))

    def _extend(self, values: list[Any]) -> None:
        if isinstance(self.stack[-1], list):
            self.stack[-1] += values

    def _set_items(self, items: list[Any]) -> None:
        if isinstance(self.stack[-1], dict):
            self.stack[-1].update(zip(map(_key, items[::2]), items[1::2], strict=True))

    def _value(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "REDUCE" | "NEWOBJ":
                return _called(*self._pop(2))
            case "NEWOBJ_EX":
                return _called(*self._pop(3)[:2])
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(opcode[-1])))
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "LIST" | "FROZENSET":
                return self._pop_to_mark()
            case "GET":
                return self.memo[argument]
            case "DUP":
                return self.stack[-1]
            case "BINPERSID":
                return Placeholder("persistent id", _tuple(self.stack.pop()))
            case "GLOBAL":
                return Placeholder(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                name = ".".join(self._pop(2))
                self.spent_bytes += len(name)
                return Placeholder(name)
            case "INST":
                return Placeholder(argument.replace(" ", "."), tuple(self._pop_to_mark()))
            case "OBJ":
                target, *arguments = self._pop_to_mark()
                return _called(target, tuple(arguments))
            case "EXT1" | "EXT2" | "EXT4" | "PERSID":
                return Placeholder("object")
        return argument if _LITERAL.fullmatch(opcode) else _CONSTANTS[opcode]


class _PlainMachine(_Machine):
    def look_ahead(self, start: int) -> None:
        """Fails at once if the opcode at `start` is cut off or names a class."""
        stream = BytesIO(self.data)
        stream.seek(start)
        try:
            opcode, argument, _ = next(pickletools.genops(stream))
        except _DAMAGE:
            raise self._damaged(start) from None
        self._refuse_class(opcode.name, argument)

    def _refuse_class(self, opcode: str, argument: Any) -> None:
        if opcode in ("GLOBAL", "STACK_GLOBAL", "INST", "EXT1", "EXT2", "EXT4", "PERSID", "BINPERSID"):
            named = f" ({code(argument.replace(' ', '.'))})" if isinstance(argument, str) else ""
            raise InputError(
                f"{self.name}: the pickle names a class or function{named}, so it was refused, and nothing in it "
                "was run; dump only plain dicts, lists, strings and numbers"
            )

    def _value(self, opcode: str, argument: Any) -> Any:
        self._refuse_class(opcode, argument)
        value = super()._value(opcode, argument)
        return list(value) if isinstance(value, tuple) else value
