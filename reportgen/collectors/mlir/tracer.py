"""Follows a module in the order in which it runs: which tensors each timestep reads and makes."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from reportgen.collectors.mlir.attributes import integers
from reportgen.collectors.mlir.facts import Role
from reportgen.collectors.mlir.in_place import IN_PLACE_OPS
from reportgen.collectors.mlir.lifetimes import settle_lifetimes
from reportgen.collectors.mlir.modules import Module
from reportgen.collectors.mlir.parser import CALL, ENDINGS, GROUP, Operation, Region
from reportgen.collectors.mlir.program import Program, Step, Subnet, Tensor
from reportgen.core.text import one_line
from reportgen.errors import InputError

_SCRATCH = ("tpu.Buffer", "tpu.OutBuffer")
_ROLES: dict[str, Role] = {"top.Input": "input", "top.Weight": "weight", **dict.fromkeys(_SCRATCH, "scratch")}
_PASS_ON = ("tpu.Store", "tpu.SliceMerge", "tpu.CoreJoin", "tpu.Join")
_LOADS = ("tpu.Load", "tpu.LoadToL2M")
# Up to this many operations, a module may call its functions as often as it likes.
_SMALL_PROGRAM = 50_000

Scope = dict[str, Tensor | None]
Values = Sequence[Tensor | None]
"""None stands for a value that has no address."""


def trace(module: Module) -> Program:
    try:
        return _Tracer(module).run()
    except RecursionError:
        name = module.source.name
        raise InputError(
            f"{name}: its calls nest too deeply to be followed; check that it is intact"
        ) from None


class _Tracer:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.source = module.source
        self.chip = module.chip
        self.program = Program()
        self.running: list[str] = []
        self.ranks = _launch_ranks(module.functions)
        self.subnet: Subnet | None = None
        self.visited = 0
        self.reads: list[Tensor] = []
        """Every read so far, so that a region can be asked what it has read."""

    def run(self) -> Program:
        program, functions = self.program, self.module.functions
        if "main" not in functions:
            self.source.fail("this module has no function @main", self.module.operation.position)
        program.outputs = self._body(functions["main"].regions[0], {})
        program.mentions[functions["main"].position] = program.outputs
        settle_lifetimes(program, self.module)
        return program

    def _body(
        self, region: Region, scope: Scope, within: Operation | None = None, given: Values = ()
    ) -> Values:
        """Runs a region and returns what it yields. `within` is the op whose one step it is part of."""
        scope.update(dict.fromkeys(region.arguments) | dict(zip(region.arguments, given, strict=False)))
        self.visited += len(region.operations)
        if self.visited > max(_SMALL_PROGRAM, 2 * len(self.source.every_operation)):
            self.source.fail("the functions call each other over and over", region.operations[0].position)
        for operation in _in_launch_order(region.operations, self.ranks):
            operands = [
                scope.get(name) or self._look_up(name, scope, operation) for name in operation.operands
            ]
            results: Values
            if operation.name in ENDINGS:
                results = ()
            elif operation.name == CALL:
                results = self._call(operation, operands, within)
            elif operation.name == "top.None":
                results = [None] * len(operation.results)
            elif operation.name == "top.Weight":
                results = self._make(operation, (), 0)
            elif within:
                results = self._inner(operation, operands, scope, within)
            else:
                results = self._step(operation, operands, scope)
            if not within:
                self.program.mentions[operation.position] = (*operands, *results)
            if operation.name in ENDINGS:
                return operands
            for index, value in enumerate(operation.results):
                scope[value] = results[index]
        return ()

    def _step(self, operation: Operation, operands: Values, scope: Scope) -> Values:
        mark = len(self.reads)
        self._begin_step(operation)
        self._read(operands, operation)
        if operation.name == "tpu.If":
            return self._choice(operation, scope)
        if operation.name == "tpu.Loop":
            return self._loop(operation, operands, scope)
        results = self._results(operation, scope, mark)
        if operation.name == "top.Input":
            self.program.inputs += results
        return results

    def _begin_step(self, operation: Operation) -> None:
        if self.subnet:
            self.subnet.last_step = len(self.program.steps)
        self.program.steps.append(Step(operation, self.subnet))

    def _results(self, operation: Operation, scope: Scope, mark: int) -> Values:
        """Runs an op's regions, if any, and makes its results. Its reads began at `mark`."""
        step, tensors = len(self.program.steps) - 1, self.program.tensors
        if not operation.regions:
            return self._make(operation, self.reads[mark:], step)
        if operation.name == GROUP:
            self.program.groups.append((step, operation))
        yielded: list[Tensor | None] = []
        first_inside = len(tensors)
        for region in operation.regions:
            yielded += self._body(region, scope, within=operation)
        inside = {n: tensor for n, tensor in enumerate(yielded) if tensor and tensor.index >= first_inside}
        results = self._make(operation, self.reads[mark:], step, inside)
        for result, op in zip(results, _yielding_ops(operation), strict=False):
            if result:
                result.inner_op = op
        return results

    def _inner(self, operation: Operation, operands: Values, scope: Scope, within: Operation) -> Values:
        mark = len(self.reads)
        self._read(operands, operation)
        if operation.name in _LOADS:
            if any(tensor.role == "weight" for tensor in filter(None, operands[:1])):
                self.program.weight_loads.add(operation.position)
            # Stands for what it loads, so that a weight learns its layer.
            return [operands[0] if operands else None] * len(operation.results)
        # A group computes in local memory, and the cores of a CoreParallel in parts of its result.
        if within.name in (GROUP, "tpu.CoreParallel") and operation.name not in _SCRATCH:
            for region in operation.regions:
                self._body(region, scope, within)
            return [None] * len(operation.results)
        return self._results(operation, scope, mark)

    def _choice(self, operation: Operation, scope: Scope) -> Values:
        """The ops of each branch take steps of their own. Then a merge copies what was yielded to the results."""
        steps = self.program.steps
        branches: list[range] = []
        yielded: list[Tensor | None] = []
        if operation.regions:
            self.program.choices.append(branches)
        for region in operation.regions:
            start = len(steps)
            yielded += self._body(region, scope)
            branches.append(range(start, len(steps)))
        merge = len(steps)
        if not self.subnet or self.subnet.mode != "SWITCH":  # Otherwise the next subnet is the merge.
            self._begin_step(operation)
        sources = list(filter(None, yielded))
        for tensor in sources:
            tensor.last_step = merge
        return self._make(operation, sources, merge)

    def _loop(self, operation: Operation, operands: Values, scope: Scope) -> Values:
        self.program.has_loop = True
        step, mark = len(self.program.steps) - 1, len(self.reads)
        yielded = [each for region in operation.regions for each in self._body(region, scope, given=operands)]
        # The next round reads again what was made before the loop, and starts from what this one yields.
        older = [tensor for tensor in self.reads[mark:] if tensor.first_step < step]
        for tensor in filter(None, [*older, *yielded]):
            tensor.kept_through = len(self.program.steps) - 1
        return self._make(operation, list(filter(None, [*operands, *yielded])), step)

    def _call(self, call: Operation, operands: Values, within: Operation | None) -> Values:
        name = f"@{one_line(call.symbol, 60)}"
        if call.symbol not in self.module.functions:
            self.source.fail(f"{name} is called but not defined", call.position)
        if call.symbol in self.running:
            self.source.fail(f"{name} calls itself", call.position)
        function = self.module.functions[call.symbol]
        body = function.regions[0]
        if len(body.arguments) != len(operands):
            self.source.fail(f"{name} takes {len(body.arguments)} values, not {len(operands)}", call.position)
        self.running.append(call.symbol)
        self.source.check_nesting(len(self.running), call.position)
        caller, step = self.subnet, len(self.program.steps)
        if not within and (mode := function.attributes.nested_word("mode")):
            self.subnet = Subnet(mode, step, step)
            self.program.subnets.append(self.subnet)
        results = self._body(body, {}, within, operands)
        self.program.mentions[function.position] = [*operands, *results]
        self.subnet = caller
        self.running.pop()
        if len(results) != len(call.types):
            self.source.fail(f"{name} returns {len(results)} values, not {len(call.types)}", call.position)
        return results

    def _read(self, operands: Values, reader: Operation) -> None:
        step = len(self.program.steps) - 1
        for tensor in filter(None, operands):
            tensor.last_step, tensor.last_reader = step, reader.position
            if not tensor.read_at or tensor.read_at[-1] != step:
                tensor.read_at.append(step)
            if tensor.role == "weight" and not (tensor.layer or reader.regions or reader.name in _LOADS):
                tensor.layer = reader.layer
            self.reads.append(tensor)

    def _make(
        self, operation: Operation, read: Sequence[Tensor], step: int, inside: dict[int, Tensor] | None = None
    ) -> Values:
        """`inside` holds, by position, what its regions yield: its own results under another name."""
        role = _ROLES.get(operation.name, "activation")
        operands = tuple(dict.fromkeys(read))
        results: list[Tensor | None] = []
        for index, value in enumerate(operation.results):
            kind, location, name = operation.types[index], operation.location, operation.layer
            if location and len(operation.results) > 1:
                location = self.source.locations.of_result(location, index)
                name = self.source.locations.name(location)
            name = name or one_line(value, 60)
            if kind is None or kind.address is None:
                if kind and kind.unread_encoding:
                    self.program.unplaced.append(name)
                results.append(None)
                continue
            if inside and (yielded := inside.get(index)) and yielded.address == kind.address:
                yielded.name, yielded.value = name, value
                yielded.producer, yielded.location = operation, location
                results.append(yielded)
                continue
            size = kind.size_in_words() if self.chip.batch_in_words and role != "weight" else kind.size_bytes
            number = len(self.program.tensors)
            tensor = Tensor(
                number, name, value, location, operation, kind,
                kind.address, kind.address + (size or 0), size or 0, role, step, step,
                writer=number, may_alias=operation.name in IN_PLACE_OPS, operands=operands,
                in_weight_memory=role == "weight" and self.chip.separate_weights,
            )  # fmt: skip
            if size is None:
                self.program.unsized.append(tensor)
            self.program.tensors.append(tensor)
            results.append(tensor)
        return results

    def _look_up(self, name: str, scope: Scope, user: Operation) -> Tensor | None:
        # `%5` and `%5#0` are the same value.
        if name not in scope:
            other = name.removesuffix("#0") if "#" in name else f"{name}#0"
            if other not in scope:
                position = self.source.content.find(name, user.position)
                problem = (
                    "is not made before this subnet runs" if user.name == CALL else "is used but not defined"
                )
                self.source.fail(f"{one_line(name, 40)} {problem}", position)
            name = other
        return scope[name]


def _yielding_ops(operation: Operation) -> Iterator[str]:
    """For each value that an op's regions yield, the op that computes it."""
    for region in operation.regions:
        makers: dict[str, str] = {}
        for inner in region.operations:
            if inner.name in ENDINGS:
                yield from (makers.get(operand, "") for operand in inner.operands)
            elif inner.name in _PASS_ON and inner.operands:
                makers.update(dict.fromkeys(inner.results, makers.get(inner.operands[0], "")))
            else:
                makers.update(dict.fromkeys(inner.results, next(_yielding_ops(inner), inner.name)))


def _launch_ranks(functions: Mapping[str, Operation]) -> dict[str, int]:
    """By function name. The runtime follows `next_index`, not the calls in `@main`.

    A subnet ranks after all that lead to it. With a loop there is no such order.
    """
    by_id = {function.attributes.integer("id"): name for name, function in functions.items()}
    sorter = TopologicalSorter[str]()
    for name, function in functions.items():
        for following in integers(function.attributes.raw("next_index")):
            if following in by_id:
                sorter.add(by_id[following], name)
    try:
        return {name: rank for rank, name in enumerate(sorter.static_order())}
    except CycleError:
        return {}


def _in_launch_order(operations: Sequence[Operation], ranks: Mapping[str, int]) -> Sequence[Operation]:
    """Only calls move. If `next_index` does not reach all of them, their own order is all that is known."""
    calls = [operation for operation in operations if operation.name == CALL]
    if len(calls) < 2 or any(call.symbol not in ranks for call in calls):
        return operations
    return [
        *(operation for operation in operations if operation.name not in (CALL, *ENDINGS)),
        *sorted(calls, key=lambda call: ranks[call.symbol]),
        *(operation for operation in operations if operation.name in ENDINGS),
    ]
