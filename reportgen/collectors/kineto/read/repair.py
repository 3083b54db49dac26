"""Mends the invalid JSON that Kineto writes: it copies names into strings without escaping them."""

import json
import re
from collections.abc import Iterator

_TEXT_VALUE = re.compile(r'"([^"\\\n]{1,100})"\s*:\s*"')
_PLAIN = re.compile(r'[^"\\\x00-\x1f]*')
_VALID = re.compile(r'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+(?=")')
_NEXT_KEY = r'\s*,\s*"[^"\n]{1,100}"\s*:'
_CLOSE = r'\s*\}\s*(?:\Z|[}\]]|,\s*[{"])'
_END = re.compile(rf'"(?:{_NEXT_KEY}|{_CLOSE})')
# These two hold Python's own names, which can look like JSON, so they need firmer signs of their end.
_END_OF = {
    "name": re.compile(rf'"(?:\s*,\s*"(?:pid|tid|ts|dur|cat|ph|args|id|s|bp|totalGlobalMem)"\s*:|{_CLOSE})'),
    "Call stack": re.compile(rf'(?<=;)"(?:{_NEXT_KEY}|{_CLOSE})'),
}
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_NO_VALUE = re.compile(
    rf"({_STRING})|(-?\b(?:nan|inf|infinity)\b|(?<=:)\s*+(?=[,}}]))|,\s*+(?=[,\]}}])",
    re.IGNORECASE | re.DOTALL,
)
_ARGS = re.compile(rb',\s*"args"\s*:')


def mendings(text: bytes) -> Iterator[bytes]:
    """Versions of a text that does not parse, from the least changed to the most."""
    yield (mended := mend_strings(text))
    yield _NO_VALUE.sub(
        lambda found: found[1] or ("" if found[2] is None else "null"), mended.decode()
    ).encode()
    if args := _ARGS.search(mended):
        yield mended[: args.start()] + b"}" if mended.count(b'"ph"') == 1 else mended


def mend_strings(raw: bytes) -> bytes:
    """Replaces stray bytes, and escapes each string value that is not valid as it stands."""
    text = raw.decode("utf-8", "replace")
    parts, done, at = [], 0, 0
    unending: set[re.Pattern[str]] = set()
    while key := _TEXT_VALUE.search(text, at):
        start, end = key.end(), None
        endings = [_END_OF[key[1]], _END] if key[1] in _END_OF else [_END]
        valid = _VALID.match(text, start)
        if valid and endings[0].match(text, valid.end()):
            end = valid.end()
        for ending in endings:
            if end is None and ending not in unending:
                if found := ending.search(text, start):
                    end = found.start()
                else:
                    unending.add(ending)
        if end is None:
            break
        if not _PLAIN.fullmatch(text, start, end):
            body = text[start:end]
            meant = json.loads(f'"{body}"') if valid and valid.end() == end else body
            # A lone surrogate is spelled out, as no UTF-8 can hold it.
            parts += [text[done:start], json.dumps(meant.encode("utf-8", "backslashreplace").decode())[1:-1]]
            done = end
        at = end + 1
    return "".join([*parts, text[done:]]).encode()
