"""Brings stored data of an earlier version up to the current one. docs/format.md gives the rules."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from msgspec import ValidationError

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
