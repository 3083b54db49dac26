"""MLIR's generic form as a tree of operations, with the short forms of module, func, call and return."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

from reportgen.collectors.mlir.attributes import Attributes, Locations, TensorType, TensorTypes
from reportgen.collectors.mlir.scanner import STRING, Scanner, unquote
from reportgen.core.limits import Limits
from reportgen.core.text import one_line, stored_name

MODULE, FUNCTION, CALL, RETURN = "builtin.module", "func.func", "func.call", "func.return"
GROUP = "tpu.Group"
ENDINGS = (RETURN, "tpu.Yield", "top.Yield")
_SHORT_NAMES = {"module": MODULE, "func": FUNCTION, "call": CALL, "return": RETURN}
_NO_ATTRIBUTES = Attributes()
T = TypeVar("T")

# Nearly every line is one of these two, as the compiler prints them, and is read in one match.
_NAME, _FLAT = r"[a-zA-Z0-9_$.-]++", r"[a-zA-Z0-9_ ,=:.#+*?!-]"
_ANGLED = rf"<(?:{_FLAT}++|\[{_FLAT}*+\]|<{_FLAT}*+(?:<{_FLAT}*+(?<!-)>)?(?<!-)>)*+(?<!-)>"
_TENSOR = re.compile(rf"tensor{_ANGLED}")
_OP_LINE = re.compile(
    rf'\s*+(%{_NAME}) = "((?:top|tpu)\.\w++)"\(((?:%{_NAME}(?:\#[0-9]{{1,9}}+)?(?:, (?=%)|(?=\))))*+)\) '
    rf"(?:\{{((?:{_FLAT}++|{STRING}|\[{_FLAT}*+\]|{_ANGLED})*+)\}} )?"
    rf": \(((?:(?:none|{_TENSOR.pattern})(?:, (?!\))|(?=\))))*+)\) -> ({_TENSOR.pattern}) loc\((\#{_NAME})\)",
    re.ASCII,
)
_LOCATION_LINE = re.compile(rf"\s*+(\#{_NAME}) = loc\(({STRING})\)", re.ASCII)


class Region(Struct, gc=False):
    arguments: list[str]
    operations: list["Operation"]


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
    layer: str = ""
    """The name that its location gives it. It can be empty."""
    symbol: str = ""
    """The name of a module or function, or the function that a call runs."""

    def nested(self) -> Iterator["Operation"]:
        for region in self.regions:
            for operation in region.operations:
                yield operation
                yield from operation.nested()


class Source(Scanner):
    """A parsed file. Making it, and `fail` for a fault that is found later, raise `InputError` with the place."""

    def __init__(self, content: str, name: str, limits: Limits) -> None:
        super().__init__(content, name, limits)
        self.operations: list[Operation] = []
        """Those at the top."""
        self.every_operation: list[Operation] = []
        self._depth = 0
        self._argument_locations: list[tuple[str, int]] = []
        self._location_aliases: dict[str, str] = {}
        self.locations = Locations(self._location_aliases)
        self._type_aliases: dict[str, str] = {}
        self._tensor_types = TensorTypes(self._type_aliases)
        while self.kind != "end":
            if self.kind in ("attribute", "type"):
                self._alias()
            elif self.kind == "{-#":
                self._skip_metadata()
            else:
                self.operations.append(self._operation())
        for location, position in self._argument_locations:
            self._check_defined(location, position)
        self._name_layers()

    def _check_defined(self, location: str, after: int) -> None:
        """The table of locations ends the file, so a file that is cut off there is otherwise well formed."""
        if location not in self._location_aliases and location.startswith("#"):
            problem = f"{one_line(location, 40)} is not defined, so the file is cut off or damaged"
            self.fail(problem, self.content.find(f"({location}", after) + 1 or after)

    def _name_layers(self) -> None:
        for operation in self.every_operation:
            if location := operation.location:
                self._check_defined(location, operation.position)
                operation.layer = self.locations.name(location)
            else:  # The compiler's files of 2022 have no locations, and name an op in an attribute.
                operation.layer = stored_name(operation.attributes.string("name") or "")

    def _alias(self) -> None:
        position = self.start
        while line := _LOCATION_LINE.match(self.content, position):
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
            self._type_aliases[alias] = self.content[start : self.previous_end]

    def _skip_metadata(self) -> None:
        end = self.content.find("#-}", self.end)
        if end < 0:
            self.fail("the file ends before this '{-#' is closed")
        self.jump(end + 3)

    def _record(self, *operations: Operation) -> None:
        self.every_operation += operations
        self.limits.check("items", len(self.every_operation), f"{self.name}: its number of operations")

    def _op_lines(self) -> list[Operation]:
        """As many ops as follow in the usual form. `_operation` reads any other, and explains what is wrong."""
        operations, position = [], self.start
        while found := _OP_LINE.match(self.content, position):
            result, name, operands, attributes, _, result_type, location = found.groups("")
            for operand_type in _TENSOR.finditer(self.content, *found.span(5)):
                self._tensor_type(operand_type[0], operand_type.start())
            start, position = found.start(1), found.end()
            operation = Operation(
                sys.intern(name),
                self.line(start),
                start,
                (result,),
                operands.split(", ") if operands else (),
                (self._tensor_type(result_type, found.start(6)),),
                Attributes(attributes),
                location=location,
            )
            operations.append(operation)
        if operations:
            self._record(*operations)
            self.jump(position)
        return operations

    def _operation(self) -> Operation:
        self._record(operation := Operation("", self.line(self.start), self.start))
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
        position = self.start
        self._argument_locations.append((self._location(), position))
        return name

    def _region(self) -> Region:
        self._depth += 1
        self.check_nesting(self._depth, self.start)
        region, start = Region([], []), self.start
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
        try:
            return self._tensor_types[text[len("tensor<") : -1]]
        except ValueError as error:
            self.fail(str(error), start)

    def _location(self) -> str:
        if not self.accept("loc"):
            return ""
        if self.kind != "(":
            self.unexpected("'('")
        return self.bracketed()[1:-1].strip()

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
