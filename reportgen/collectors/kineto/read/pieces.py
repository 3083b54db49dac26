"""A trace file as pieces of text, cut between events without parsing, which can be decoded apart."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from reportgen.collectors.kineto.read.repair import mend_strings
from reportgen.core.decoding import utf8_blocks
from reportgen.core.limits import Limits
from reportgen.errors import InputError, reason

BLOCK_BYTES = 1 << 19
_GZIP = b"\x1f\x8b"
PIECE_BYTES = 1 << 19
"""Each piece costs the same calls of numpy, but the objects of a larger one would leave the processor's cache."""
EVENTS_START = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_NESTED = rb"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
# Before an object with the key "ph". No valid string can hold this, as its quotes would be escaped.
BETWEEN_EVENTS = re.compile(
    rb'\}[\s,]*+(?=\{\s*+(?="\w++"\s*+:)(?:[^{}"]++|"(?!ph"\s*+:)|' + _NESTED + rb')*+"ph"\s*+:)'
)
_STRUCTURE = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|[\[\]{}]', re.DOTALL)


class Stream:
    def __init__(self, path: Path, name: str, limits: Limits) -> None:
        self.path, self.name, self.limits = path, name, limits
        self.file_bytes = self.read_bytes = 0
        self.broken = False
        """The gzip data ended early or failed its check. What came before was delivered."""
        self.overwritten = False
        """Bytes that are no gzip data follow its end."""

    def blocks(self) -> Iterator[bytes]:
        yield from utf8_blocks(self._expanded())

    def _expanded(self) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                self.file_bytes = os.fstat(file.fileno()).st_size
                packed = file.peek(2).startswith(_GZIP)
                size = 0
                for block in self._inflated(file) if packed else iter(lambda: file.read(BLOCK_BYTES), b""):
                    size += len(block)
                    self.read_bytes = file.tell() if file.seekable() else size
                    self.limits.check_expansion(self.read_bytes, size, self.name)
                    yield block
        except OSError as error:
            raise InputError(f"{self.name}: {reason(error)}") from None

    def _inflated(self, file: BinaryIO) -> Iterator[bytes]:
        """Unlike `gzip.open`, this gives up no byte that precedes a cut."""
        inflater, data, block = isal_zlib.decompressobj(31), b"", b""
        while (data := data or file.read(BLOCK_BYTES // 4)) or block:
            if inflater.eof:
                data, block = data.lstrip(b"\0"), b""
                if not data:
                    continue
                if not _GZIP.startswith(data[:2]):
                    self.overwritten = True
                    return
                inflater = isal_zlib.decompressobj(31)
            try:
                block = inflater.decompress(data, BLOCK_BYTES)
            except isal_zlib.error:  # type: ignore[misc]
                self.broken = True
                return
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if block:
                yield block
        self.broken = not inflater.eof


class Pieces:
    """Iterating gives runs of whole events. Afterwards the attributes describe the rest of the file."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.opening = self.trailer = b""
        """The text before the events, and that after them."""
        self.cut_off = False
        """It ends among the events."""
        self.last_repaired = False
        """The last event had to be mended before its end could be found."""

    def __iter__(self) -> Iterator[bytes]:
        blocks = self._stream.blocks()
        text = self._after_header(blocks)
        next_try = PIECE_BYTES
        for block in blocks:
            text += block
            if len(text) < next_try:
                continue
            if cut := _late_boundary(text):
                self._check_size(cut[0] - 2 * PIECE_BYTES)
                yield bytes(memoryview(text)[: cut[0] + 1])
                del text[: cut[1]]
                next_try = PIECE_BYTES
            else:
                self._check_size(len(text))
                next_try = 2 * len(text)
        yield from self._last_pieces(bytes(text))

    def _check_size(self, size: int) -> None:
        self._stream.limits.check("record_bytes", size, f"{self._stream.name}: the size of one event")

    def _after_header(self, blocks: Iterator[bytes]) -> bytearray:
        name, text = self._stream.name, bytearray()
        for block in blocks:
            searched = max(len(text) - 1000, 0)
            text += block
            if bytes(text[:1000]).lstrip()[:1] not in (b"{", b"[", b""):
                break
            if start := EVENTS_START.search(text, searched):
                self.opening = bytes(text[: start.end()])
                return text[start.end() :]
            self._stream.limits.check("record_bytes", len(text), f'{name}: the text before "traceEvents"')
        if self._stream.broken:
            raise InputError(
                f"{name}: its gzip data breaks off before the first event; copy or record it again"
            )
        what = 'it has no "traceEvents" list' if text.strip() else "the file is empty"
        raise InputError(f"{name}: {what}; give a trace that torch.profiler's export_chrome_trace wrote")

    def _last_pieces(self, text: bytes) -> Iterator[bytes]:
        if cuts := list(BETWEEN_EVENTS.finditer(text)):
            yield text[: cuts[-1].start() + 1]
            text = text[cuts[-1].end() :]
        self._check_size(len(text))
        whole, end = end_of_events(text)
        if end is None or not _is_trailer(text[end:]):
            # A stray quote may hide the end. The trailer's own strings are mended later.
            mended = mend_strings(text)
            if (found := end_of_events(mended))[1] is not None or found[0] > whole:
                self.last_repaired = not text.startswith(mended[: found[0]])
                text, (whole, end) = mended, found
        self.cut_off = end is None
        self.trailer = b"]}" if end is None else text[end:]
        if events := text[: whole if end is None else end].strip(b" \t\r\n,"):
            yield events


def _late_boundary(text: bytearray) -> tuple[int, int] | None:
    for reach in (1 << 12, 1 << 17, len(text)):
        if found := BETWEEN_EVENTS.search(text, max(len(text) - reach, 0)):
            return found.span()
    return None


def end_of_events(text: bytes) -> tuple[int, int | None]:
    """Where the last whole event ends, and where the list's closing bracket stands."""
    depth = whole = 0
    for token in _STRUCTURE.finditer(text):
        if token[0] in (b"{", b"["):
            depth += 1
        elif token[0] == b"]" and depth <= 0:
            return whole, token.start()
        elif token[0] in (b"}", b"]"):
            depth -= 1
            whole = token.end() if depth == 0 else whole
    return whole, None


def first_document(text: bytes) -> tuple[bytes, bytes] | None:
    """The JSON value with which a text starts, and the rest. None if it starts with no valid one."""
    text = text.lstrip()
    try:
        # In Latin-1 each byte is one character, so the position holds for the bytes too.
        _, end = json.JSONDecoder(strict=False).raw_decode(text.decode("latin-1"))
    except (ValueError, RecursionError):
        return None
    return text[:end], text[end:]


def ends_the_trace(trailer: bytes) -> bool:
    """Whether the text from the end of the list of events on holds all that is left of the trace."""
    return not re.match(rb'\]\s*,\s*"', trailer) or first_document(b'{"":[' + trailer) is not None


def completed(trailer: bytes) -> bytes:
    """The start of such a text, with the brackets that it leaves open closed."""
    closers = [b"}", b"]"]
    for token in _STRUCTURE.findall(trailer):
        if token in (b"{", b"["):
            closers.append(b"}" if token == b"{" else b"]")
        elif token in (b"}", b"]"):
            del closers[-1:]
    return trailer + b"".join(reversed(closers))


def _is_trailer(text: bytes) -> bool:
    return re.match(rb'\]\s*(?:\Z|\}|,\s*")', text) is not None
