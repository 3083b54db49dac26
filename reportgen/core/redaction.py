"""Keeps a machine's folders, passwords and tokens out of what a report stores. docs/format.md has the rules."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

T = TypeVar("T")

REMOVED = "REDACTED"

# Each pattern runs only on text that holds one of its words, because a plain search is far quicker.
_HOME_WORDS = ("home", "users", "/root/")
_HOME = re.compile(
    r"""
    (?: (?<=file://) | (?<=-[IL]) | (?<![\w/\\~+]) (?<!^\.) (?<![\s"'=(\[]\.) )   # not inside a path or a URL
    (?: \.\. (?:/\.\.)* )?
    (?: /root (?=/)
      | (?: (?!/api/) (?:/[\w.-]+){0,4}? / (?:home[s0-9]?|Users)
          | /(?:data|scratch|mnt|nfs|net|gpfs|lustre|fsx|work|project)\w* (?:/[\w.-]+){0,2}? /users
          | [A-Za-z]: [/\\]+ [Uu]sers
        ) [/\\]+
        (?: \w[\w.@~-]{0,63} (?:\ [A-Z][\w.-]*){0,2} (?=[/\\]) | \w[\w@-]* )
    )""",
    re.VERBOSE,
)
_FOLDER_WORDS = ("pytest-of-", "torchinductor_")
_FOLDER_OF_A_USER = re.compile(r"(?<=[/\\])(pytest-of-|torchinductor_)[\w.@-]+(?=[/\\])")

_URL_LOGIN = re.compile(
    r"""
    (?: (?<=://) [^\s/:@"'`<>]* : (?: [^\s/"`<>]* | (?![0-9]+\b) [^\s@"`<>]{1,200} )   # user:password
      | (?: (?<=http://) | (?<=https://) ) [\w.%-]+                                    # a token as the user
    ) @ (?!sha256:)""",
    re.VERBOSE,
)

_TOKEN_WORDS = (
    *("hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "wandb_v1_", "xox"),
    *("sk-", "akia", "asia", "aiza", "eyj", "bearer ", "basic "),
)
_TOKEN = re.compile(
    r"""
    (?<![A-Za-z0-9])
    (?: (?:hf|gh[pousr])_ [A-Za-z0-9]{30,}
      | (?:github_pat_|glpat-|wandb_v1_|xox[abprs]-) [\w-]{20,}
      | sk- (?=[\w-]{0,60}[A-Za-z0-9]{20}) [\w-]+
      | A[KS]IA [A-Z0-9]{16} \b
      | AIza [\w-]{35}
      | eyJ [\w-]{8,} \. eyJ [\w-]{8,} \. [\w-]*
      | (?: (?<=[Bb]earer\ ) | (?<=:\ Basic\ ) ) (?=[\w.~+/=-]*[0-9=] | [\w.~+/-]{20}) [\w.~+/=-]{6,}
    )""",
    re.VERBOSE | re.ASCII,
)

_SETTING_WORDS = ("token", "passw", "secret", "key", "sig", "credential")
# A value ends at a dot, because a metric's name goes on there, unless what follows is as random as a key.
_SETTING = re.compile(
    r"""
    (?P<name> (?:[?&]|(?<![\w-])) [\w-]{0,60} (?i:token|passw(?:or)?d|secret|key|sig(?:nature)?|credential) )
    (?P<sign> \\?["']? (?:\ ?=\ ?|:\ ?|\ ) (?P<quote>\\?["'])? )
    (?P<value> (?(quote) [^"'\\\n]{1,4000}
                       | [^\s.,;&"'`()<>\[\]{}]{1,4000}
                         (?: \. (?=[\w-]{16}) (?=[\w-]+[A-Z]|[0-9a-f]{16}) [\w+/=-]+ )* ) )
    """,
    re.VERBOSE,
)
_NAME_OF_A_SECRET = re.compile(
    r"""
    (?: ^|[_.&?-]|(?<=[a-z])(?=[A-Z]) )
    (?i: passw(?:or)?d | secret | (?:api|access|secret|private|account)[_-]?key
       | (?:access|api|auth|ci|gh|github|gitlab|hf|hub|job|private|refresh|security|session)[_-]?token ) $
    | ^(?:--|[?&]) (?i:token) $
    | ^[?&] (?i: key | sig | (?:x-\w+-)?(?:signature|credential) ) $""",
    re.VERBOSE,
)
_NO_SECRET = re.compile(r"(?i)true|false|none|null|-.*|[0-9.]{0,4}")
_RANDOM = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w.+/=-]+")
_SECRET_ENDINGS = ("token", "password", "passwd", "secret", "key")
_PLAIN = {int, float, bool, type(None)}
# A path may hold spaces, so it ends at `.py` or at a character that separates stack frames or arguments.
_SOURCE_PATH = re.compile(r"(?<![\w./\\:~>\])-])(?:[A-Za-z]:[/\\]|[/\\](?![/\s]))[^;\"'=<>\n]{0,500}?\.py\b")
_LIBRARY_FOLDER = re.compile(r"(site|dist)-packages|python3\.\d+t?")
_FOLDERS_OF_HOMES = ("home", "homes", "users")


def redacted(value: T) -> T:
    """Records, lists and dicts with all their text cleaned.

    Keys of one dict that would become equal are numbered, and get the same number everywhere in `value`.
    """
    texts: set[str] = set()
    dicts: list[Mapping[Any, Any]] = []
    _gather(value, texts, dicts)
    new = {text: clean for text in _suspects(texts) if (clean := redacted_text(text)) != text}
    secret_keys = {text for text in texts if text[-12:].lower().endswith(_SECRET_ENDINGS)}
    if not new and not secret_keys:
        return value
    return cast(T, _replaced(value, new | _numbered(new, dicts, texts), secret_keys))


def _suspects(texts: Collection[str]) -> list[str]:
    """Those that hold a word of any pattern. Most words are in no text, which one search of them all shows."""
    everything = "\n".join(texts).lower()
    words = ("://", _home().lower(), *_TOKEN_WORDS, *_SETTING_WORDS, *_FOLDER_WORDS, *_HOME_WORDS)
    present = "|".join(re.escape(word) for word in words if word and word in everything)
    search = re.compile(present).search
    return [text for text in texts if search(text.lower())] if present else []


def redacted_text(text: str) -> str:
    # Removing one thing can bring the parts of another together.
    while (clean := _without_homes(without_secrets(text))) != text:
        text = clean
    return text


def without_secrets(text: str) -> str:
    """For a message to the user alone, who needs its paths whole."""
    if "@" in text and "://" in text:
        text = _URL_LOGIN.sub("", text)
    lower = text.lower()
    if any(word in lower for word in _TOKEN_WORDS):
        text = _TOKEN.sub(REMOVED, text)
    if any(word in lower for word in _SETTING_WORDS):
        text = _without_settings(text)
    return text


def _without_homes(text: str) -> str:
    if "/" not in text and "\\" not in text:
        return text
    lower = text.lower()
    if any(word in lower for word in _FOLDER_WORDS):
        text = _FOLDER_OF_A_USER.sub(r"\1user", text)
    if any(word in lower for word in _HOME_WORDS):
        text = _HOME.sub("~", text)
    return _own_home(home).sub("~", text) if (home := _home()) and home in text else text


def _home() -> str:
    """Empty for that of a container, such as /tmp or /app, which names nobody."""
    home = os.environ.get("HOME", "").rstrip("/")
    return home if home.count("/") > 1 else ""


@lru_cache(maxsize=1)
def _own_home(home: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?<=file://)|(?<![\w/~])){re.escape(home)}(?![\w-])")


def _without_settings(text: str) -> str:
    pieces, kept, position = [], 0, 0
    while found := _SETTING.search(text, position):
        # An innocent value can hold a setting itself.
        position = found.start("value")
        if _is_given(found) and _is_secret(found["name"], found["value"]):
            pieces += [text[kept:position], REMOVED]
            kept = position = found.end()
    return "".join([*pieces, text[kept:]])


def _is_given(found: re.Match[str]) -> bool:
    """Without an equals sign, a quote or dashes it may be a sentence: "the secret is", "password: see the wiki"."""
    if "=" in found["sign"] or found["quote"] or found["name"].startswith("--"):
        return True
    return ":" in found["sign"] and bool(_RANDOM.fullmatch(found["value"]))


def _is_secret(name: str, value: str) -> bool:
    """Most tokens here are pieces of text, as in `eos_token=</s>`, so other names need a value like a key."""
    if _NAME_OF_A_SECRET.search(name):
        return not _NO_SECRET.fullmatch(value)
    shortest = 6 if name.lower() == "token" else 16
    return name.lower().endswith("token") and len(value) >= shortest and bool(_RANDOM.fullmatch(value))


def _gather(value: Any, texts: set[str], dicts: list[Mapping[Any, Any]]) -> None:
    if isinstance(value, dict):
        dicts.append(value)
        value = (*value, *value.values())
    elif isinstance(value, Struct):
        value = structs.astuple(value)
    elif not isinstance(value, list | tuple):
        value = [value] if isinstance(value, str) else []
    # Most of a large section is columns of numbers, which this passes over at the speed of C.
    if len(value) > 16 and _PLAIN.issuperset(map(type, value)):
        return
    for item in value:
        if isinstance(item, str):
            texts.add(item)
        elif type(item) not in _PLAIN:
            _gather(item, texts, dicts)


def _numbered(new: Mapping[str, str], dicts: Iterable[Mapping[Any, Any]], texts: set[str]) -> dict[str, str]:
    rivals: dict[str, dict[str, None]] = {}
    for keys in dicts:
        if not new.keys().isdisjoint(keys):
            alike: dict[str, list[str]] = {}
            for key in keys:
                alike.setdefault(new.get(key, key), []).append(key)
            for name, group in alike.items():
                if group[1:]:
                    rivals.setdefault(name, {}).update(dict.fromkeys(group))
    numbered: dict[str, str] = {}
    for name, rival_keys in rivals.items():
        free = (each for number in count(2) if (each := f"{name} ({number})") not in texts)
        # Secrets change from run to run, so they must not decide the order.
        first, *others = sorted(rival_keys, key=lambda key: (key != name, without_secrets(key)))
        numbered |= {first: name, **dict(zip(others, free, strict=False))}
    return numbered


def _keys_of_secrets(entries: Mapping[Any, Any], secret_keys: set[str]) -> Iterator[str]:
    """As in `{"password": "x"}`, or in a row such as `{"key": "password", "value": "x"}`."""
    for key, item in entries.items():
        name = entries.get("key", entries.get("name")) if key in ("value", "values") else key
        if isinstance(name, str) and name in secret_keys and isinstance(item, str) and _is_secret(name, item):
            yield redacted_text(key)


def _replaced(value: Any, new: Mapping[str, str], secret_keys: set[str]) -> Any:
    if isinstance(value, str):
        return new.get(value, value)
    if isinstance(value, dict):
        clean = {new.get(key, key): _replaced(item, new, secret_keys) for key, item in value.items()}
        return clean | dict.fromkeys(_keys_of_secrets(value, secret_keys), REMOVED)
    if isinstance(value, Struct):
        fields = {name: _replaced(item, new, secret_keys) for name, item in structs.asdict(value).items()}
        return structs.replace(value, **fields)
    if not isinstance(value, list | tuple) or _PLAIN.issuperset(map(type, value)):
        return value
    items = [_replaced(item, new, secret_keys) for item in value]
    return getattr(value, "_make", type(value))(items)


def last_parts(parts: Sequence[str]) -> Sequence[str]:
    """The file's name and its folder, unless that is a home folder. `parts` are those of an absolute path."""
    folders = [part.lower() for part in parts[:-1] if part.strip("/\\") and ":" not in part]
    is_home = folders == ["root"] or (len(folders) > 1 and folders[-2] in _FOLDERS_OF_HOMES)
    return parts[-2:] if folders and not is_home else parts[-1:]


def with_short_source_paths(text: str) -> str:
    """`/home/ann/project/net.py(12): forward` becomes `project/net.py(12): forward`."""
    return _SOURCE_PATH.sub(_shortened, text) if ".py" in text else text


def without_local_folders(text: str, base: Path) -> str:
    """For a library's message, which names files in `base` and its own code by their absolute paths."""
    for folder in sorted({str(base), os.path.realpath(base), *sys.path}, key=len, reverse=True):
        if len(Path(folder).parts) > 2:
            text = text.replace(folder + os.sep, "")
    return text


def _shortened(found: re.Match[str]) -> str:
    parts = re.split(r"[/\\]+", found[0])
    starts = [index + 1 for index, part in enumerate(parts) if _LIBRARY_FOLDER.fullmatch(part)]
    # The frames of torch are told from the user's by this folder, also where torch was built from source.
    starts = starts or [index for index, part in enumerate(parts) if part == "torch"]
    return "/".join(parts[starts[-1] :] if starts else last_parts(parts))
