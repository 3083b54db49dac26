"""The document as it is stored: plain JSON, or the same JSON packed inside a report."""

import binascii
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from reportgen.core.decoding import as_utf8, decode_text
from reportgen.core.limits import Limits, default_limits
from reportgen.core.upgrades import upgraded
from reportgen.core.wrappers import wrapper_problem_in
from reportgen.errors import InputError, reason
from reportgen.model import FORMAT, UPGRADES, Document

_EMBEDDED = re.compile(rb'<script [^<>]{0,200}id="reportgen-data"[^<>]{0,200}>([^<]*)(</script>)?')
_BYTES_TO_SNIFF = 1 << 20
_STORED_JSON = re.compile(r'"generator"\s*:\s*"reportgen\b')


class _Version(msgspec.Struct):
    format: int
    generator: str


class Stored(NamedTuple):
    """A report or its JSON, as it was read."""

    name: str
    content: bytes
    json: bytes
    document: Document

    @property
    def is_json(self) -> bool:
        return _is_json(self.content)


def to_json(document: Document) -> bytes:
    return pretty(msgspec.json.encode(document))


def pack(value: object) -> str:
    """Data for a page, as gzipped JSON in base64, so that no text from an input can end its element."""
    # The default level takes twice as long, for 4% fewer bytes.
    return b64encode(zlib.compress(msgspec.json.encode(value), 5, wbits=31)).decode("ascii")


def file_content(path: Path, document: Document, page: Callable[[], str]) -> bytes:
    """The JSON if the name ends in `.json`, and otherwise the page."""
    return to_json(document) if path.suffix.lower() == ".json" else page().encode("utf-8")


def pretty(stored_json: bytes) -> bytes:
    return msgspec.json.format(stored_json, indent=1) + b"\n"


def is_stored_report(path: Path) -> bool:
    """Whether the file is meant to be a report or its JSON. It may still be damaged."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            head = decode_text(stream.read(_BYTES_TO_SNIFF))
    except OSError:
        return False
    return (
        path.suffix.lower() in (".html", ".htm")
        or head.lower().startswith("<!doctype html")
        or bool(_STORED_JSON.search(head))
    )


def read_document(path: Path, limits: Limits | None = None) -> Document:
    """Reads the document from a report or from its JSON."""
    return read_stored(path, limits).document


def read_stored(path: Path, limits: Limits | None = None) -> Stored:
    return decode_stored(read_bytes(path, "give the path of a report or its JSON", limits), str(path), limits)


def read_bytes(path: Path, remedy: str, limits: Limits | None = None) -> bytes:
    try:
        (limits or default_limits()).check("loaded_bytes", path.stat().st_size, f"{path}: its size")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {reason(error)}; {remedy}") from None


def decode_stored(content: bytes, name: str, limits: Limits | None = None) -> Stored:
    data = stored_json(content, name, limits or default_limits())
    return Stored(name, content, data, decode_document(data, name))


def _is_json(content: bytes) -> bool:
    return decode_text(content[:2048]).lstrip().startswith("{")


def stored_json(content: bytes, name: str, limits: Limits) -> bytes:
    """The JSON in the bytes of a report or of a JSON file."""
    if problem := wrapper_problem_in(content, name):
        raise InputError(f"{name}: {problem}")
    if _is_json(content := as_utf8(content)):
        return content
    if not (found := _EMBEDDED.search(content)):
        what = (
            "it holds no reportgen data: it is cut off, or not a report" if content else "the file is empty"
        )
        raise InputError(f"{name}: {what}; give a report that reportgen wrote, or its JSON")
    inflater = zlib.decompressobj(wbits=31)
    pieces: list[bytes] = []
    size = 0
    try:
        packed = b64decode(found[1])
        while not inflater.eof and (piece := inflater.decompress(packed, 16 << 20)):
            pieces.append(piece)
            packed, size = inflater.unconsumed_tail, size + len(piece)
            limits.check("loaded_bytes", size, f"{name}: its embedded data")
            limits.check_expansion(len(content), size, name)
    except (binascii.Error, zlib.error):
        pass
    if not inflater.eof:
        raise InputError(
            f"{name}: its embedded data is damaged or cut off; fetch the report again, or rebuild it"
        )
    return b"".join(pieces)


def decode_document(content: bytes, name: str) -> Document:
    try:
        version = msgspec.json.decode(content, type=_Version)
        if version.format > FORMAT:
            raise InputError(
                f"{name}: written by {version.generator[:40]} in format {version.format}, and this version reads "
                f"up to format {FORMAT}; upgrade reportgen"
            )
        if version.format < FORMAT:
            data = upgraded(msgspec.json.decode(content), version.format, UPGRADES)
            return msgspec.convert(data | {"format": FORMAT}, Document)
        return msgspec.json.decode(content, type=Document)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(
            f"{name}: not a whole reportgen report ({error}); fetch it again, or rebuild it"
        ) from None
