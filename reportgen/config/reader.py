"""Turns YAML nodes into typed options, and notes every mistake rather than stopping at the first.

A scalar is read as the type that its option has, so `title: 1.10` and `id: no` stay text.
"""

import re
from collections.abc import Collection, Iterable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect as types
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from reportgen.config.scalars import read_scalar, split_numbers, untyped_scalar
from reportgen.config.source import Source
from reportgen.core.text import one_line
from reportgen.core.units import counted
from reportgen.errors import ConfigError, did_you_mean

INVALID: Any = object()
"""Takes the place of a value whose mistake has already been recorded."""

_MOST_MISTAKES = 100
_NUMBERS = (types.IntType, types.FloatType)
_LISTS = (types.VarTupleType, types.ListType, types.TupleType, types.SetType, types.FrozenSetType)
_MAPPINGS = (types.StructType, types.DictType)


class Entry(NamedTuple):
    key: Node
    value: Node


def loose_key(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


class Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._mistakes: dict[str, int] = {}
        self.section_references: list[tuple[Node, str, str]] = []
        """Where an option names a section: the node, the id and the collector that it must have."""

    @property
    def mistakes(self) -> list[str]:
        return sorted(self._mistakes, key=self._mistakes.__getitem__)

    def mistake(self, node: Node, message: str) -> Any:
        line = node.start_mark.line if node.start_mark else 0
        self._mistakes[f"{self.source.place(node)}: {one_line(message, 600)}"] = line
        if len(self._mistakes) > _MOST_MISTAKES:
            stop = f"{self.source.name}: stopped after {_MOST_MISTAKES} mistakes; is this file a reportgen config?"
            raise ConfigError([*self.mistakes[:_MOST_MISTAKES], stop])
        return INVALID

    def entries(self, node: Node, what: str, *, loose: bool = True) -> dict[str, Entry] | None:
        """A mapping's entries by key, with `<<` merged in. None if the node is not a mapping."""
        if not isinstance(node, MappingNode):
            self.mistake(node, f"{what} must be `key: value` pairs")
            return None
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for key, value in node.value:
            if key.tag.endswith(":merge"):
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = (self.entries(other, "what << merges", loose=loose) or {}) | merged
            elif not isinstance(key, ScalarNode):
                self.mistake(key, "a key must be a plain word")
            elif node.flow_style and key.value[:1].isdigit() and value.value == "" and own:
                self.mistake(
                    key,
                    f'inside {{…}} a comma ends the value, so "{key.value}" was left over; '
                    "write a list as [8, 128], and a number without commas",
                )
            elif (name := loose_key(key.value) if loose else key.value) in own:
                first = own[name].key.start_mark
                since = f" (first on line {first.line + 1})" if first else ""
                self.mistake(key, f'duplicate key "{key.value}"{since}; keep one')
            else:
                own[name] = Entry(key, value)
        return merged | own

    def fields(self, entries: dict[str, Entry], struct: type, others: Collection[str] = ()) -> dict[str, Any]:
        """The values given for a struct's fields, INVALID where wrong. `others` are keys read elsewhere."""
        fields = {field.encode_name: field for field in struct_fields(struct)}
        values = {}
        for name, (key, node) in entries.items():
            if name in fields:
                if not self.is_blank(node):
                    values[fields[name].name] = self.read(node, fields[name].type, name)
            elif name not in others and not name.startswith("x_"):
                self.mistake(key, f'unknown key "{key.value}"{_key_hint(name, [*fields, *others])}')
        return values

    def struct(
        self, node: Node, entries: dict[str, Entry], struct: type, others: Collection[str] = ()
    ) -> Any:
        values = self.fields(entries, struct, others)
        unknown = [name for name in entries if name not in values and name not in others]
        for field in struct_fields(struct):
            if field.required and field.name not in values:
                values[field.name] = INVALID
                misspelt = field.encode_name not in entries and did_you_mean(field.encode_name, unknown)
                if not misspelt:
                    self.mistake(node, f'"{field.encode_name}" is missing{_description(field.type)}')
        if any(value is INVALID for value in values.values()):
            return INVALID
        try:
            return struct(**values)
        except (ValueError, TypeError) as error:
            return self.mistake(node, str(error))

    def read(self, node: Node, kind: types.Type, name: str, extra: dict[str, Any] | None = None) -> Any:
        extra = extra or {}
        if isinstance(kind, types.Metadata):
            return self.read(
                node, kind.type, name, extra | (kind.extra or {}) | (kind.extra_json_schema or {})
            )
        if not node.tag.startswith("tag:yaml.org,2002:") or ":python/" in node.tag:
            return self.mistake(node, f"{name}: YAML tags are not supported; remove it, or quote the value")
        if isinstance(kind, types.UnionType):
            return self._union(node, kind, name, extra)
        if isinstance(kind, types.AnyType):
            return self._untyped(node, name)
        if isinstance(kind, types.StructType):
            entries = self.entries(node, name)
            return INVALID if entries is None else self.struct(node, entries, kind.cls)
        if isinstance(kind, types.DictType):
            return self._dictionary(node, kind.value_type, name)
        if isinstance(kind, _LISTS):
            return self._list(node, kind, name, extra)
        if not isinstance(node, ScalarNode):
            return self.mistake(node, f"{name} must be one value, not a list or mapping")
        try:
            value = read_scalar(self.source.text(node), kind, extra)
        except ValueError as error:
            return self.mistake(node, f"{name}: {error}")
        if "section" in extra:
            self.section_references.append((node, value, extra["section"]))
        return value

    def is_blank(self, node: Node) -> bool:
        """`key:` with nothing after it, or an empty variable, means the default."""
        try:
            return isinstance(node, ScalarNode) and (node.tag.endswith(":null") or not self.source.text(node))
        except ValueError:
            return False

    def _union(self, node: Node, kind: types.UnionType, name: str, extra: dict[str, Any]) -> Any:
        if kind.includes_none and self.is_blank(node):
            return None
        choices = [choice for choice in kind.types if not isinstance(choice, types.NoneType)]
        fitting = [choice for choice in choices if _shape(choice) is type(node)] or choices
        # Text would accept anything, so it is tried last.
        fitting.sort(key=lambda choice: isinstance(_bare(choice), types.StrType))
        for choice in fitting:
            trial = Reader(self.source)
            trial.read(node, choice, name, extra)
            if not trial.mistakes:
                return self.read(node, choice, name, extra)
        return self.read(node, fitting[0], name, extra)

    def _list(self, node: Node, kind: Any, name: str, extra: dict[str, Any]) -> Any:
        nodes = node.value if isinstance(node, SequenceNode) else [node]
        item_kinds = kind.item_types if isinstance(kind, types.TupleType) else [kind.item_type]
        if all(isinstance(_bare(each), _NUMBERS) for each in item_kinds):
            try:
                nodes = self._numbers(
                    nodes, whole=all(isinstance(_bare(each), types.IntType) for each in item_kinds)
                )
            except ValueError as error:
                return self.mistake(node, f"{name}: {error}")
        if isinstance(kind, types.TupleType):
            if len(nodes) != len(kind.item_types):
                return self.mistake(node, f"{name} must be a list of {len(kind.item_types)} values")
            kinds = list(kind.item_types)
        else:
            if len(nodes) < (kind.min_length or 0):
                return self.mistake(node, f"{name} needs at least {counted(kind.min_length or 0, 'value')}")
            if kind.max_length is not None and len(nodes) > kind.max_length:
                return self.mistake(node, f"{name} takes at most {counted(kind.max_length, 'value')}")
            kinds = [kind.item_type] * len(nodes)
        items = [
            self.read(item, item_kind, name, extra) for item, item_kind in zip(nodes, kinds, strict=True)
        ]
        if any(item is INVALID for item in items):
            return INVALID
        container = {types.ListType: list, types.SetType: set, types.FrozenSetType: frozenset}
        return container.get(type(kind), tuple)(items)

    def _numbers(self, nodes: list[Node], *, whole: bool) -> list[Node]:
        """The items of a list of numbers, where `8, 128` counts as two. Raises ValueError."""
        for left, right in pairwise(nodes):
            touching = (
                left.end_mark and right.start_mark and right.start_mark.index == left.end_mark.index + 1
            )
            if touching and re.fullmatch(r"[1-9]\d{0,2},0\d\d", typed := f"{left.value},{right.value}"):
                raise ValueError(f'the comma in "{typed}" makes it two items; write {typed.replace(",", "")}')
        numbers: list[Node] = []
        for node in nodes:
            if isinstance(node, ScalarNode):
                texts = split_numbers(self.source.text(node), whole=whole)
                numbers += [ScalarNode(node.tag, text, node.start_mark, node.end_mark) for text in texts]
            else:
                numbers.append(node)
        return numbers

    def _dictionary(self, node: Node, value_kind: types.Type, name: str) -> Any:
        entries = self.entries(node, name, loose=False)
        if entries is None:
            return INVALID
        values = {key: self.read(entry.value, value_kind, key) for key, entry in entries.items()}
        return INVALID if any(value is INVALID for value in values.values()) else values

    def _untyped(self, node: Node, name: str) -> Any:
        if isinstance(node, MappingNode):
            return self._dictionary(node, types.AnyType(), name)
        if isinstance(node, SequenceNode):
            return self._list(node, types.ListType(types.AnyType()), name, {})
        try:
            text = self.source.text(node)
        except ValueError as error:
            return self.mistake(node, f"{name}: {error}")
        quoted = getattr(node, "style", None) or (node.start_mark is None and node.tag.endswith(":str"))
        return text if quoted else untyped_scalar(text)


@cache
def struct_fields(struct: type) -> tuple[types.Field, ...]:
    info = msgspec.inspect.type_info(struct)
    assert isinstance(info, types.StructType)
    return info.fields


def _bare(kind: types.Type) -> types.Type:
    return _bare(kind.type) if isinstance(kind, types.Metadata) else kind


def _shape(kind: types.Type) -> type[Node]:
    bare = _bare(kind)
    if isinstance(bare, _MAPPINGS):
        return MappingNode
    return SequenceNode if isinstance(bare, _LISTS) else ScalarNode


def _description(kind: types.Type) -> str:
    text = (kind.extra_json_schema or {}).get("description") if isinstance(kind, types.Metadata) else None
    return f": {text[0].lower()}{text[1:].rstrip('.')}" if text else ""


def _key_hint(name: str, known: Iterable[str]) -> str:
    known = list(known)
    if ":" in name:
        return "; put a space after the colon"
    return did_you_mean(name, known) or f"; the keys here are {', '.join(known)}"
