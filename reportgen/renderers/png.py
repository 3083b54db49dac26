"""PNG encoding, for pictures that are pixels by nature."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO

from PIL import Image


def indexed_png(pixels: bytes, width: int, height: int, colours: Sequence[str]) -> bytes:
    """One byte a pixel, row by row, each an index into `colours` (`#rrggbb` or `#rrggbbaa`)."""
    image = Image.frombytes("P", (width, height), pixels)
    image.putpalette(b"".join(bytes.fromhex(colour[1:].ljust(8, "f")) for colour in colours), "RGBA")
    encoded = BytesIO()
    image.save(encoded, "PNG")
    return encoded.getvalue()


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode('ascii')}"
