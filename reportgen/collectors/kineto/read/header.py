"""What a trace says beside its events: rank, devices and software."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec

from reportgen.collectors.kineto.discover.sniff import stated_place
from reportgen.collectors.kineto.read.args import as_text
from reportgen.collectors.kineto.read.compiles import read_causes
from reportgen.collectors.kineto.read.events import integer
from reportgen.collectors.kineto.read.pieces import first_document
from reportgen.collectors.kineto.read.repair import mendings
from reportgen.collectors.kineto.read.trace import Header
from reportgen.core.text import shorten

_SOFTWARE = re.compile(r"\w{1,30}_version|backend")


def read_header(text: bytes) -> Header:
    """`text` is the file with an empty list of events."""
    first, rest = first_document(text) or (text, b"")
    if rest.strip(b" \t\r\n\0\x1a,]}"):
        return replace(read_header(first), overwritten=True)
    if text.lstrip().startswith(b"["):
        return Header()
    for attempt, version in enumerate(chain([text], mendings(text))):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            return _header(msgspec.json.decode(version, type=dict[str, Any]), repaired=attempt > 0)
    return Header(*stated_place(text), repaired=True)


def _header(fields: dict[str, Any], repaired: bool) -> Header:
    place, listed = fields.get("distributedInfo"), fields.get("deviceProperties")
    place = place if isinstance(place, dict) else {}
    devices = [device for device in listed if isinstance(device, dict)] if isinstance(listed, list) else []
    timed = fields.get("reportgen_unprofiled_steps_us")
    software = [(key, value) for key, value in (fields | place).items() if _SOFTWARE.fullmatch(key)]
    return Header(
        rank=_natural(place.get("rank")),
        world_size=_natural(place.get("world_size")),
        devices={
            as_text(device.get("id", index)): shorten(as_text(device["name"]), 100)
            for index, device in enumerate(devices)
            if "name" in device
        },
        device_sizes={
            as_text(device.get("id", index)): (
                _natural(device.get("numSms")),
                _size(device.get("totalGlobalMem")),
            )
            for index, device in enumerate(devices)
        },
        compute_major=_natural(devices[0].get("computeMajor")) if devices else None,
        software={key: shorten(as_text(value), 60) for key, value in software[:8]},
        unprofiled_step_us=_time(fields.get("reportgen_unprofiled_step_us")),
        unprofiled_steps_us=tuple(filter(None, map(_time, timed))) if isinstance(timed, list) else (),
        compile_causes=read_causes(fields.get("reportgen_compiles")),
        repaired=repaired,
    )


def _time(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(value) if 0 < float(value) < 1e12 else None
    return None


def _size(value: Any) -> int | None:
    number = integer(value)
    return number if number > 0 else None


def _natural(value: Any) -> int | None:
    number = integer(value)
    return number if 0 <= number < 10**9 else None
