"""Embeds data in a page as gzipped JSON in base64, so that no text from an input can end the element."""

import zlib
from base64 import b64encode

import msgspec


def pack(value: object) -> str:
    # The default level takes twice as long, for 4% fewer bytes.
    return b64encode(zlib.compress(msgspec.json.encode(value), 5, wbits=31)).decode("ascii")
