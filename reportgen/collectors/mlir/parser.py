"""MLIR's generic form as a tree of operations, with the short forms of module, func, call and return."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

from msgspec import Struct

from reportgen.collectors.mlir.attributes import Attributes
from reportgen.collectors.mlir.locations import Locations
from reportgen.collectors.mlir.scanner import STRING, Scanner, unquote
from reportgen.collectors.mlir.tensor_types import TensorType, tensor_type
from reportgen.core.limits import Limits
from reportgen.core.text import one_line
from reportgen.errors import InputError

MODULE, FUNCTION, CALL, RETURN = "builtin.module", "func.func", "func.call", "func.return"
GROUP = "tpu.Group"
ENDINGS = (RETURN, "tpu.Yield", "top.Yield")
_SHORT_NAMES = {"module": MODULE, "func": FUNCTION, "call": CALL, "return": RETURN}
_NO_ATTRIBUTES = Attributes()
T = TypeVar("T")

# Nearly every line is one of these two, as the compiler prints them, and is read in one match.
_NAME, _FLAT = r"[\w$.-]++", r'[^"<>(){}\[\]]'
_ANGLED = rf"<(?:{_FLAT}++|\[{_FLAT}*+\]|<{_FLAT}*+(?:<{_FLAT}*+(?<!-)>)?(?<!-)>)*+(?<!-)>"
_TENSOR = re.compile(rf"tensor{_ANGLED}")
_OP_LINE = re.compile(
    rf'\s*+(%{_NAME}) = "((?:top|tpu)\.\w++)"\(((?:%{_NAME}(?:\#[0-9]{{1,9}}+)?(?:, (?=%)|(?=\))))*+)\) '
    rf"(?:\{{((?:{_FLAT}++|{STRING}|\[{_FLAT}*+\]|{_ANGLED})*+)\}} )?"
    rf": \(((?:(?:none|{_TENSOR.pattern})(?:, (?!\))|(?=\))))*+)\) -> ({_TENSOR.pattern}) loc\((\#{_NAME})\)",
    re.ASCII,
)
_LOCATION_LINE = re.compile(rf"\s*+(\#{_NAME}) = loc\(({STRING})\)", re.ASCII)


@dataclass(slots=True)
class Region:
    arguments: list[str] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)


class Operation(Struct, gc=False):
    name: str
    line: int
    position: int
    results: Sequence[str] = ()
    """As they are written where they are used: `%5`, or `%5#0` and `%5#1`."""
    operands: Sequence[str] = ()
    types: Sequence[TensorType | None] = ()
    """One for each result; None where it is no tensor."""
    attributes: Attributes = _NO_ATTRIBUTES
    regions: Sequence[Region] = ()
    location: str = ""
    """What stands in `loc(…)`."""
    symbol: str = ""
    """The name of a module or function, or the function that a call runs."""

    def nested(self) -> Iterator["Operation"]:
        for region in self.regions:
            for operation in region.operations:
                yield operation
                yield from operation.nested()


@dataclass(frozen=True)
class Source:
    operations: list[Operation]
    locations: Locations
    scanner: Scanner
    """For the place of a fault that is found later."""
    operation_count: int


def parse(text: str, name: str, limits: Limits) -> Source:
    """Raises `InputError` with line and column. `name` is how messages name the file."""
    try:
        return _Parser(text, name, limits).file()
    except RecursionError:
        raise InputError(f"{name}: its regions nest too deeply to be read; check that it is intact") from None


class _Parser(Scanner):
    def __init__(self, source: str, name: str, limits: Limits) -> None:
        super().__init__(source, name, limits)
        self._location_aliases: dict[str, str] = {}
        self._used_locations: dict[str, int] = {}
        self._type_aliases: dict[str, str] = {}
        self._tensor_types: dict[str, TensorType] = {}
        # Most ops have the same attributes as many others, which are then stored and split only once.
        self._shared_attributes = cache(Attributes)
        self._depth = self._operation_count = 0

    def file(self) -> Source:
        operations = []
        while self.kind != "end":
            if self.kind in ("attribute", "type"):
                self._alias()
            elif self.kind == "{-#":
                self._skip_metadata()
            else:
                operations.append(self._operation())
        self._check_locations()
        return Source(operations, Locations(self._location_aliases), self, self._operation_count)

    def _check_locations(self) -> None:
        """The table of locations ends the file, so a file that is cut off there is otherwise well formed."""
        for alias, position in self._used_locations.items():
            if alias not in self._location_aliases:
                self.fail(
                    f"{one_line(alias, 40)} is not defined, so the file is cut off or damaged", position
                )

    def _alias(self) -> None:
        position = self.start
        while line := _LOCATION_LINE.match(self.source, position):
            self._location_aliases[line[1]], position = line[2], line.end()
        if position > self.start:
            self.jump(position)
            return
        alias = self.advance()
        self.expect("=")
        if self.text == "loc":
            self._location_aliases[alias] = self._location()
            return
        start = self.start
        self._rest_of_line()
        if alias.startswith("!"):
            self._type_aliases[alias] = self.source[start : self.previous_end]

    def _skip_metadata(self) -> None:
        end = self.source.find("#-}", self.end)
        if end < 0:
            self.fail("the file ends before this '{-#' is closed")
        self.jump(end + 3)

    def _new_operation(self, position: int) -> Operation:
        self._operation_count += 1
        if self._operation_count > self.limits.items:
            self.limits.check("items", self._operation_count, f"{self.name}: its number of operations")
        return Operation("", self.line(position), position)

    def _op_lines(self) -> list[Operation]:
        """As many ops as follow in the usual form. `_operation` reads any other, and explains what is wrong."""
        operations, position = [], self.start
        while line := _OP_LINE.match(self.source, position):
            result, name, operands, attributes, operand_types, result_type, location = line.groups("")
            if not all(map(self._tensor_types.__contains__, _TENSOR.findall(operand_types))):
                break
            operation = self._new_operation(line.start(1))
            operation.name, operation.results, operation.location = sys.intern(name), (result,), location
            operation.operands = operands.split(", ") if operands else ()
            operation.types = (self._tensor_type(result_type, line.start(6)),)
            operation.attributes = self._shared_attributes(attributes)
            self._used_locations.setdefault(location, line.start(7))
            operations.append(operation)
            position = line.end()
        if operations:
            self.jump(position)
        return operations

    def _operation(self) -> Operation:
        operation = self._new_operation(self.start)
        declared = self._result_names() if self.kind == "value" else []
        if self.kind == "string":
            self._generic_form(operation)
        elif self.kind == "word" and (self.text in _SHORT_NAMES or "." in self.text):
            self._short_form(operation, declared)
        else:
            self.unexpected("an operation")
        operation.location = self._location()
        count = sum(count for _, count in declared)
        if declared and count != len(operation.types):
            self.fail(f"this op names {count} results but types {len(operation.types)}", operation.position)
        operation.results = [
            name if count == 1 else f"{name}#{index}" for name, count in declared for index in range(count)
        ]
        return operation

    def _result_names(self) -> list[tuple[str, int]]:
        declared = []
        while True:
            name, count = self.expect("value", "a result, such as %0"), 1
            if self.accept(":"):
                if not self.text.isdigit() or len(self.text) > 4:
                    self.unexpected("the number of results")
                count = int(self.advance())
            declared.append((name, count))
            if not self.accept(","):
                self.expect("=")
                return declared

    def _generic_form(self, operation: Operation) -> None:
        operation.name = unquote(self.advance())
        operation.operands = self._parenthesised(self._operand)
        if self.kind == "[":
            self.bracketed()
        properties = self.bracketed()[1:-1].strip()[1:-1] if self.kind == "<" else ""
        if self.kind == "(":
            operation.regions = self._parenthesised(self._region)
        self._attributes(operation)
        if properties:
            operation.attributes = operation.attributes.over(Attributes(properties))
        self._signature(operation)
        if operation.name in (MODULE, FUNCTION):
            operation.symbol = operation.attributes.string("sym_name") or ""
        elif operation.name == CALL:
            operation.symbol = _symbol_name(operation.attributes.raw("callee"))

    def _short_form(self, operation: Operation, declared: Sequence[tuple[str, int]]) -> None:
        operation.name = _SHORT_NAMES.get(self.text, self.text)
        if operation.name not in _SHORT_NAMES.values():
            # Only its dialect knows its grammar. What it reads can still be seen.
            operation.operands = self._rest_of_line()
            operation.types = [None] * sum(count for _, count in declared)
            return
        self.advance()
        if operation.name == MODULE:
            operation.symbol = _symbol_name(self.advance()) if self.kind == "symbol" else ""
            if self.accept("attributes"):
                self._attributes(operation)
            operation.regions = [self._region()]
        elif operation.name == FUNCTION:
            self._function(operation)
        elif operation.name == CALL:
            operation.symbol = _symbol_name(self.expect("symbol", "a function, such as @subfunc_0"))
            operation.operands = self._parenthesised(self._operand)
            self._attributes(operation)
            self._signature(operation)
        elif self.kind == "value":
            operation.operands = self._separated(self._operand)
            self.expect(":")
            self._separated(self._type)

    def _function(self, operation: Operation) -> None:
        if self.text in ("private", "public", "nested"):
            self.advance()
        operation.symbol = _symbol_name(self.expect("symbol", "a function's name, such as @main"))
        arguments = self._parenthesised(self._argument)
        if self.accept("->"):
            self._parenthesised(self._argument) if self.kind == "(" else self._type()
        if self.accept("attributes"):
            self._attributes(operation)
        if self.kind == "{":
            operation.regions = [Region(arguments, self._region().operations)]

    def _argument(self) -> str:
        name = ""
        if self.kind == "value":
            name = self.advance()
            self.expect(":")
        self._type()
        if self.kind == "{":
            self.bracketed()
        self._location()
        return name

    def _region(self) -> Region:
        self._depth += 1
        self.check_nesting(self._depth, self.start)
        region, start = Region(), self.start
        self.expect("{")
        while not self.accept("}"):
            if self.kind == "end":
                self.fail("the file ends before this '{' is closed", start)
            if self.kind == "label":
                self.advance()
                region.arguments += self._parenthesised(self._argument) if self.kind == "(" else []
                self.expect(":")
            else:
                region.operations += self._op_lines() or [self._operation()]
        self._depth -= 1
        return region

    def _attributes(self, operation: Operation) -> None:
        if self.kind == "{":
            operation.attributes = Attributes(self.bracketed()[1:-1])

    def _signature(self, operation: Operation) -> None:
        self.expect(":", "':' and the op's types")
        self._parenthesised(self._type)
        self.expect("->")
        operation.types = self._parenthesised(self._type) if self.kind == "(" else [self._type()]

    def _type(self) -> TensorType | None:
        start = self.start
        if self.kind == "(":  # A function type.
            self.bracketed()
            self.expect("->")
            self.bracketed() if self.kind == "(" else self._type()
            return None
        if self.kind not in ("word", "type"):
            self.unexpected("a type")
        name = self.advance()
        text = name + self.bracketed() if self.kind == "<" else self._type_aliases.get(name, name)
        return self._tensor_type(text, start) if text.startswith("tensor<") else None

    def _tensor_type(self, text: str, start: int) -> TensorType:
        if text not in self._tensor_types:
            try:
                self._tensor_types[text] = tensor_type(text[len("tensor<") : -1], self._type_aliases)
            except ValueError as error:
                self.fail(str(error), start)
        return self._tensor_types[text]

    def _location(self) -> str:
        if not self.accept("loc"):
            return ""
        if self.kind != "(":
            self.unexpected("'('")
        start = self.start + 1
        location = self.bracketed()[1:-1].strip()
        if location.startswith("#"):
            self._used_locations.setdefault(location, start)
        return location

    def _operand(self) -> str:
        return self.expect("value", "an operand, such as %0")

    def _separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def _parenthesised(self, item: Callable[[], T]) -> list[T]:
        self.expect("(")
        items = [] if self.kind == ")" else self._separated(item)
        self.expect(")", "',' or ')'")
        return items

    def _rest_of_line(self) -> list[str]:
        """Skips to the location or the next line, and returns the values that it passed."""
        values: list[str] = []
        depth = 0
        while True:
            if self.kind == "end":
                self.unexpected("the rest of the line")
            if self.kind == "(":
                depth += 1
            elif self.kind == ")":
                depth -= 1
            elif self.kind == "value":
                values.append(self.text)
            self.bracketed() if self.kind in ("[", "{", "<") else self.advance()
            if depth <= 0 and (self.on_new_line() or self.kind in ("end", "}") or self.text == "loc"):
                return values


def _symbol_name(text: str) -> str:
    return unquote(text[1:]) if text.startswith('@"') else text[1:]
