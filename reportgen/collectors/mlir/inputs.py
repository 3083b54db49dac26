"""Which files a section reads, and which files `quick` puts into one section.

`llm_convert` makes a folder for each net, and writes the net twice: as `NET/NET_<chip>_<mode>_final.mlir` and
as `NET/NET/final.mlir`. Its `model.log` lies beside those folders, or one level above them.
"""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from reportgen.collector import FileGroup, Recognised
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.core.decoding import as_utf8
from reportgen.errors import InputError
from reportgen.files import display_name, find_files, natural_order, resolve

GZIP_MAGIC = b"\x1f\x8b"
LOG_NAME = "model.log"
# The names of all arguments come before the module's attributes, and large models have thousands.
_HEAD_BYTES = 1 << 19
_STATE = re.compile(rb'module\.state = "(T[A-Z0-9_]+)"')
# The compiler's files of 2022 say `func`.
_FUNCTION = re.compile(rb"func\.func|func\s+@")
_LLM_NET = re.compile(rb'module @([\w.]+) attributes \{[^\n]*?module\.platform = "LLM')
_LLM_NET_NAMES = ("block_", "embedding", "lm_head")


class _Head(NamedTuple):
    state: bytes
    llm_net: str
    """The module's name, if `llm_convert` made it."""

    @property
    def has_addresses(self) -> bool:
        return self.state == b"TPU_ADDRESSED"


def is_named_final(path: Path) -> bool:
    return path.name.endswith(("final.mlir", "final.mlir.gz"))


def is_tpu_mlir(path: Path) -> bool:
    return bool(_head(path).state)


def input_files(options: MlirOptions, base: Path) -> Sequence[Path]:
    has_final = cache(_has_final)

    def wanted(path: Path) -> bool:
        if is_named_final(path) or not path.name.endswith((".mlir", ".mlir.gz")):
            return is_named_final(path)
        head = _head(path)
        # An earlier stage counts where no final file lies beside it, so that its user is told what to use.
        return head.has_addresses or (bool(head.state) and not has_final(path.parent))

    files: dict[Path, Path] = {}
    for typed in options.path:
        folder = resolve(base, typed)
        nets = _nets_under(folder, base)
        for path in (
            [*nets, *_loose_files(folder)] if nets else find_files(base, [typed], wanted, "final.mlir")
        ):
            files.setdefault(path.resolve(), path)
    for log in _model_log(list(files.values())):
        files.setdefault(log.resolve(), log)
    return list(files.values())


def group_files(found: Recognised) -> list[FileGroup]:
    """One section for each LLM build, and one for each other file."""
    heads = {path: _head(path) for path in found.files}
    has_final = cache(_has_final)
    by_root: dict[Path, list[Path]] = {}
    for path, head in heads.items():
        if head.has_addresses or is_named_final(path) or path in found.named or not has_final(path.parent):
            by_root.setdefault(_build_root(path.absolute()), []).append(path)
    groups = []
    for root, files in by_root.items():
        nets = _llm_nets(files, heads)
        if nets:
            groups.append(_llm_group(root, nets, found))
        groups += [FileGroup([path]) for path in files if path not in nets]
    return groups


def _llm_nets(files: Sequence[Path], heads: dict[Path, _Head]) -> dict[Path, str]:
    """Those that lie where `llm_convert` puts a net, with their damaged neighbours. Variants of a net do not."""
    placed = [path for path in files if net_folder(path) or _is_named_after(path, heads[path].llm_net)]
    if not any(_is_named_after(path, heads[path].llm_net) for path in placed):
        return {}
    loose = Counter(heads[path].llm_net for path in placed if not net_folder(path))
    is_build = len(placed) > 1 and max(loose.values(), default=0) < 2
    return {path: heads[path].llm_net for path in placed} if is_build else {}


def _llm_group(root: Path, nets: dict[Path, str], found: Recognised) -> FileGroup:
    files = list(nets)
    absolute = {path.absolute() for path in files}
    in_folders = _nets_in(root)
    is_whole = bool(in_folders) and absolute >= {*in_folders, *_loose_files(root)}
    folder = root if files[0].is_absolute() else _build_root(files[0])
    options = {"path": found.typed(folder)} if is_whole and folder.absolute() == root else None
    # What the compiler leaves beside a net is named after it. Any other file is the user's own.
    stems = tuple(path.name.removesuffix(".gz").removesuffix("_final.mlir") for path in files)
    names = {*nets.values(), "config"}
    own = [
        path
        for path in folder.iterdir()
        if path.name.partition(".")[0] in names or path.name.startswith(stems)
    ]
    claims = [*own, *filter(None, map(net_folder, files)), *_model_log(files)]
    return FileGroup(files, options, title=root.name, claims=claims)


def _is_named_after(path: Path, net: str) -> bool:
    if path.name.startswith("final.mlir"):
        return bool(net) and path.absolute().parent.name == net
    return bool(net) and path.name.startswith(f"{net}_") and is_named_final(path)


def net_folder(path: Path) -> Path | None:
    """`NET`, if the file is one of those that `llm_convert` writes under it."""
    folder, name = path.parent, path.name
    if name.startswith("final.mlir"):
        return folder.parent if folder.name and folder.name == folder.parent.name else None
    return folder if folder.name and name.startswith((f"{folder.name}_", f"{folder.name}.mlir")) else None


def _build_root(path: Path) -> Path:
    folder = net_folder(path) or (path.parent if path.name.startswith("final.mlir") else path)
    return folder.parent


def _nets_under(folder: Path, base: Path) -> list[Path]:
    """The files of the one LLM build in a folder or in one of its subfolders. Empty for any other folder."""
    with suppress(OSError):
        if not folder.is_dir():
            return []
        builds = {each.name: nets for each in _subfolders(folder) if (nets := _nets_in(each))}
        builds = {"": nets} if (nets := _nets_in(folder)) else builds
        if _has_final(folder):  # A working folder of `model_deploy` can hold copies of its own files.
            builds = {name: nets for name, nets in builds.items() if any(_head(net).llm_net for net in nets)}
        if len(builds) > 1:
            first, second, *_ = builds
            raise InputError(
                f"{display_name(folder, base)}: holds several builds, such as {first} and {second}; name one of them"
            )
        return next(iter(builds.values()), [])
    return []


def _nets_in(root: Path) -> list[Path]:
    finals: list[Path] = []
    unfinished: list[Path] = []
    for folder in _subfolders(root):
        candidates = [*folder.glob("*final.mlir*"), *(folder / folder.name).glob("final.mlir*")]
        own = [path for path in candidates if is_named_final(path) and net_folder(path) == folder]
        finals += sorted(own, key=lambda path: (len(path.parts), path.name))
        # A net that failed to compile must not pass unnoticed. Reading its source gives the error.
        if not own and (source := folder / f"{folder.name}.mlir").is_file():
            unfinished.append(source)
    return finals + unfinished if finals else []


def _loose_files(folder: Path) -> list[Path]:
    files = sorted([*folder.glob("[!.]*.mlir"), *folder.glob("[!.]*.mlir.gz")], key=natural_order)
    return [path for path in files if is_named_final(path) or _head(path).has_addresses]


def _subfolders(folder: Path) -> list[Path]:
    return sorted(
        (each for each in folder.iterdir() if each.is_dir() and each.name[0] != "."), key=natural_order
    )


def _has_final(folder: Path) -> bool:
    return any(map(is_named_final, folder.glob("*final.mlir*")))


def _model_log(files: Sequence[Path]) -> list[Path]:
    roots = {_build_root(path) for path in [*filter(net_folder, files)] or files if path.name != LOG_NAME}
    nets = {(net_folder(path) or path).name for path in files}
    if len(roots) != 1 or len(nets) < 2 or not any(name.startswith(_LLM_NET_NAMES) for name in nets):
        return []
    (root,) = roots
    return [path for path in (root / LOG_NAME, root.absolute().parent / LOG_NAME) if path.is_file()][:1]


def _head(path: Path) -> _Head:
    try:
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        if head.startswith(GZIP_MAGIC):
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
    except (OSError, zlib.error):
        return _Head(b"", "")
    head = as_utf8(head)
    is_mlir = head.lstrip().startswith((b"#", b"module", b"//", b'"builtin.module"', b"!"))
    state = _STATE.search(head) if is_mlir and _FUNCTION.search(head) else None
    if not state:
        return _Head(b"", "")
    net = _LLM_NET.match(head, head.rfind(b"\n", 0, state.start()) + 1)
    return _Head(state[1], net[1].decode() if net else "")
