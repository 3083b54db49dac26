"""Reads a pickle as data. Nothing that it names is imported or called.

`pickle.Unpickler` with a restricted `find_class` is not enough: ten bytes make it allocate gigabytes for
its memo, and a deeply nested dict key overflows the C stack when it is hashed.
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


@dataclass(eq=False, slots=True, repr=False)
class Placeholder:
    """Stands for a class, a function, or what calling one would have made."""

    name: str
    arguments: tuple[Any, ...] = ()
    state: Any = None


def unpickle(data: bytes, name: str, limits: Limits) -> Any:
    """Plain values, lists, tuples and dicts. A set becomes a list, and any other object a `Placeholder`."""
    machine = _Machine(data, name, limits)
    try:
        return machine.run()
    except (ValueError, LookupError, TypeError, OverflowError, MemoryError, DeprecationWarning):
        raise InputError(
            f"{name}: the pickle is damaged or cut short near byte {machine.stream.tell():,}; dump it again"
        ) from None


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

    def run(self) -> Any:
        runs: dict[bytes, Callable[[], None]] = {
            **dict.fromkeys((b"K", b"M", b"J"), self._push_integers),
            b"h": lambda: self._push_remembered(_SHORT_GETS, "u1"),
            b"j": lambda: self._push_remembered(_LONG_GETS, "<u4"),
        }
        while (code := self.stream.read(1)) != pickle.STOP:
            self.spent_bytes += _OBJECT_BYTES
            if code in runs:
                runs[code]()
            else:
                opcode = _OPCODES[code]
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
