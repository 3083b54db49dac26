"""Brings stored data back to today's classes, whichever version stored it. docs/format.md gives the rules."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from msgspec import ValidationError
from msgspec import inspect as types

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""Turns the plain data of one version into that of the next. It may change its argument."""


def current_version(upgrades: Sequence[Upgrade]) -> int:
    """Versions count from 1, and each upgrade adds one."""
    return len(upgrades) + 1


def upgraded(data: dict[str, Any], version: int, upgrades: Sequence[Upgrade]) -> dict[str, Any]:
    """Applies the upgrades that `data` has not had yet, to a copy."""
    if pending := upgrades[max(version, 1) - 1 :]:
        data = deepcopy(data)
    try:
        for upgrade in pending:
            data = upgrade(data)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValidationError(f"it is not valid data of version {version}: {error!r}") from error
    return data


def with_nans(data: Any, kind: types.Type) -> Any:
    """JSON stores null for NaN and infinity. This gives NaN for each null where `kind` allows only a float."""
    if isinstance(kind, types.Metadata):
        return with_nans(data, kind.type)
    if isinstance(kind, types.UnionType):
        for choice in () if data is None and kind.includes_none else kind.types:
            data = with_nans(data, choice)
        return data
    if data is None:
        return math.nan if isinstance(kind, types.FloatType) else None
    if isinstance(data, dict) and isinstance(kind, types.DictType):
        return {key: with_nans(value, kind.value_type) for key, value in data.items()}
    if isinstance(data, list | tuple) and isinstance(kind, types.CollectionType):
        return [with_nans(item, kind.item_type) for item in data]
    fields = {field.encode_name: field.type for field in getattr(kind, "fields", ())}
    if isinstance(data, dict):
        return {key: with_nans(value, fields[key]) if key in fields else value for key, value in data.items()}
    if isinstance(data, list | tuple):
        kinds = kind.item_types if isinstance(kind, types.TupleType) else list(fields.values())
        return [*map(with_nans, data, kinds), *data[len(kinds) :]]
    return data
