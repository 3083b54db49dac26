"""The one place where numbers become text, and typed quantities become numbers.

Units: bytes, us, count, percent (0 to 100), ratio, flops, macs, flops/s, bytes/s, flops/byte, and the two
that are never rounded or grouped, address and index. Any other word is shown after a plain number.
static/numbers.js repeats `human` for what it redraws, and a browser test checks that the two agree.
"""

import math
import re
from decimal import Decimal

_Scale = tuple[tuple[float, str], ...]


def _decimal(name: str) -> _Scale:
    return tuple((1000.0**power, f"{prefix}{name}") for power, prefix in enumerate(["", *"kMGTPE"]))


SCALES: dict[str, _Scale] = {
    "bytes": tuple((1024.0**power, name) for power, name in enumerate(["B", "KiB", "MiB", "GiB", "TiB"])),
    "us": ((1e-3, "ns"), (1, "µs"), (1e3, "ms"), (1e6, "s")),
    "flops": _decimal("FLOP"),
    "macs": _decimal("MAC"),
    "flops/s": _decimal("FLOP/s"),
    "bytes/s": _decimal("B/s"),
}
SUFFIXES = {"count": "", "percent": "%", "ratio": "×", "flops/byte": " FLOP/B"}
_EXACT_NAMES = {"us": "µs", "flops": "FLOP", "macs": "MAC", "flops/s": "FLOP/s"}


def _three_digits(value: float) -> str:
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) >= 1e-4 or value == 0 else f"{value:.1e}"


def _step_for(size: float, scale: _Scale) -> tuple[float, str]:
    for step in reversed(scale):
        if size >= step[0] * 0.9995:
            return step
    return scale[0] if size else next(step for step in scale if step[0] == 1)


def human(value: float | None, unit: str = "count") -> str:
    """A number as people read it: `1.53 MiB`, `40.2 ms`, `12,480`, `3.2%`."""
    if value is None or not math.isfinite(value):
        return "unknown"
    if unit == "address":
        return f"0x{int(value):X}"
    if unit == "index":
        return str(int(value))
    if scale := SCALES.get(unit):
        factor, name = _step_for(abs(value), scale)
        return f"{_three_digits(value / factor)} {name}"
    suffix = SUFFIXES.get(unit, f" {unit}" if unit else "")
    if unit == "percent":
        digits = f"{value:,.{2 if abs(value) < 1 else 1}f}".rstrip("0").removesuffix(".")
        return "<0.01%" if 0 < value < 0.005 else f"{digits}%"
    if abs(value) >= 1e7:
        factor, name = next(step for step in ((1e12, "T"), (1e9, "G"), (1e6, "M")) if abs(value) >= step[0])
        return f"{_three_digits(value / factor)} {name}{suffix}"
    return _three_digits(value) + suffix


def signed(value: float, unit: str = "count") -> str:
    """A change, always with its sign."""
    return ("−" if value < 0 else "+" if value > 0 else "") + human(abs(value), unit)


def exact(value: float, unit: str = "count") -> str:
    """A number with all its digits, in the stored unit."""
    if unit == "index" or not math.isfinite(value):
        return human(value, unit)
    digits = f"{int(value):,}" if value == int(value) else f"{Decimal(f'{value:.15g}'):,f}"
    if unit == "address":
        return digits
    return digits + SUFFIXES.get(unit, f" {_EXACT_NAMES.get(unit, unit)}".rstrip())


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 rank`, `2 ranks`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _prefixed(*names: str) -> dict[str, float]:
    return {prefix + name: 1000**power for power, prefix in enumerate(["", *"kmgtp"]) for name in names}


def _binary(*names: str) -> dict[str, float]:
    return {prefix + name: 1024**power for power, prefix in enumerate("kmgtp", 1) for name in names}


_TYPED: dict[str, dict[str, float]] = {
    "bytes": _prefixed("b") | _binary("ib", "i") | {"byte": 1, "bytes": 1},
    "us": {"ns": 1e-3, "us": 1, "µs": 1, "μs": 1, "ms": 1e3, "s": 1e6, "sec": 1e6, "min": 6e7},
    "flops": _prefixed("flop", "flops", ""),
    "macs": _prefixed("mac", "macs", ""),
    "flops/s": _prefixed("flop/s", "flops/s", "flops", "ops", "op/s", ""),
    "bytes/s": _prefixed("b/s") | _binary("ib/s"),
    "percent": {"%": 1},
    "ratio": {"x": 1, "×": 1},
}
_EXAMPLES = {"bytes": "512 MiB", "us": "40 ms", "flops/s": "312 TFLOP/s", "bytes/s": "1.5 TB/s"}
_QUANTITY = re.compile(
    r"(?P<number>[+-]? ?(?:[1-9]\d{0,2}(?P<separator>[, ])\d{3}(?:(?P=separator)\d{3})*|\d[\d_]*|(?=\.\d))"
    r"(?:\.\d*)?(?:e[+-]?\d{1,3})?)(?P<suffix>.*)"
)
_BITS_A_SECOND = re.compile(r"[KMGT]b ?/ ?s")
_ONE_COMMA = re.compile(r"[+-]? ?\d+,\d+")
WHOLE_UNITS = frozenset({"bytes", "count", "flops", "macs"})
"""A value in one of these units has no fraction."""


def _factors(unit: str) -> dict[str, float]:
    """How many of `unit` each suffix stands for. A user's own unit, such as `ms`, takes the others of its kind."""
    if unit in _TYPED:
        return _TYPED[unit]
    own = "".join(unit.lower().split())
    for family in (_TYPED[name] for name in ("us", "bytes", "bytes/s")):
        if own in family:
            return {suffix: factor / family[own] for suffix, factor in family.items()}
    return _prefixed("", own)


def conversion(unit: str, wanted: str) -> float | None:
    """What turns a number of `unit` into one of `wanted`. None unless both measure the same kind of thing."""
    if unit == wanted:
        return 1
    if _is_in_bits(unit) != _is_in_bits(wanted):
        return None
    names = ["".join(each.lower().split()) for each in (unit, wanted)]
    for family in (_TYPED[name] for name in ("us", "bytes", "bytes/s")):
        known = family | {"bytes/s": 1} if "b/s" in family else family
        if all(name in known for name in names):
            return known[names[0]] / known[names[1]]
    return None


def _is_in_bits(text: str) -> bool:
    """Units are read in any case, but `Gb/s` is an eighth of `GB/s`."""
    return bool(_BITS_A_SECOND.search(text))


def is_timed(unit: str) -> bool:
    """Whether a clock measures it: a time, or an amount a second."""
    return conversion(unit, "us") is not None or unit.endswith(("/s", "/sec"))


def parse_quantity(text: str, unit: str) -> float:
    """`512MiB` or `1.5 s` as a number of `unit`. A number without a unit is in `unit` already."""
    factors = _factors(unit)
    match = _QUANTITY.fullmatch(" ".join(text.lower().split()))
    suffix = match["suffix"].replace(" ", "") if match else ""
    if match and (not suffix or suffix in factors):
        factor = factors.get(suffix, 1)
        if suffix and _is_in_bits(text) != _is_in_bits(unit):
            raise ValueError(f'"{text}" is not in {unit}, because a small b means bits and a large B bytes')
        if _ONE_COMMA.fullmatch(match["number"]) and _may_be_decimal(match["number"], unit, factor):
            raise ValueError(
                f'"{text}" is ambiguous, because the comma may mark thousands or decimals; '
                f'write "{text.replace(",", "")}" or "{text.replace(",", ".")}"'
            )
        number = Decimal(re.sub("[,_ ]", "", match["number"])) * Decimal(str(factor))
        if math.isfinite(number):
            return int(number) if number == int(number) else float(number)
    raise ValueError(f'"{text}" {_why_no_quantity(text, unit)}')


def _may_be_decimal(number: str, unit: str, factor: float) -> bool:
    """`1,024 MiB` cannot be 1.024 MiB, which is no whole number of bytes. Nor is a limit given to the nanosecond."""
    if unit not in (*WHOLE_UNITS, "us"):
        return True
    return factor != 1 and Decimal(number.replace(",", ".")) * Decimal(str(factor)) % 1 == 0


def _why_no_quantity(text: str, unit: str) -> str:
    if re.search(r"\d[,;]?\s+\d", text):
        return "is not a single number; write one number here"
    if re.search(r"\d,\d", text):
        return "is not a number here; write decimals with a point, as in 1.5"
    example = f', such as "{_EXAMPLES[unit]}"' if unit in _EXAMPLES else ""
    return f"is not a {'number' if unit in ('count', '') else f'quantity of {unit}'}{example}"
