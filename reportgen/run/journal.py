"""What one process of the script tells `reportgen run`: JSON lines, written as they happen, so a kill loses little."""

import atexit
import builtins
import io
import json
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from importlib.machinery import ModuleSpec
from pathlib import Path
from traceback import walk_tb
from types import ModuleType, TracebackType
from typing import Any

VARIABLE = "REPORTGEN_RUN"
"""It holds the keyword arguments of `Journal`, as JSON."""

WORKERS = "loader workers"
"""The name of that condition."""

LOGS = re.compile(
    r"(?:^|[/\\])(?:(trainer_state\.json)|((?:[\w.-]*[._-])?(?:metrics|results)\.(?:jsonl?|csv))"
    r"|(events\.out\.tfevents)\.[^/\\]*)$"
)
"""The files that become metrics. The groups are the kinds, in the order of their sections."""

_OWN_FOLDER = str(Path(__file__).parents[1])
_LIBRARIES = re.compile(r"[/\\](?:site-packages|dist-packages|python3\.\d+t?)[/\\]|^<")


class Journal:
    def __init__(self, folder: str, steps: int, stop: bool, baselines: Sequence[int] = ()) -> None:
        self.folder, self.steps, self.stop, self.baselines = Path(folder), steps, stop, baselines
        self.on_end: Callable[[BaseException | None], None] | None = None
        self._logs: set[str] = set()
        self._has_ended = False

    def file(self, ending: str) -> Path:
        return self.folder / f"{os.getpid()}.{ending}"

    def write(self, **entry: Any) -> None:
        # A full disk must not stop the training.
        with suppress(OSError), self.file("jsonl").open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(entry) + "\n")

    def end(self, error: BaseException | None = None) -> None:
        # Python keeps the uncaught error there, also if the script has replaced our hook for it.
        error = error or getattr(sys, "last_value", None)
        if error and not self._has_ended:
            with suppress(Exception):
                self.write(crash=_described(error), at=time.time())
        self._has_ended = True
        on_end, self.on_end = self.on_end, None
        if on_end:
            on_end(error)

    def written(self, name: object) -> None:
        with suppress(TypeError, ValueError, OSError):
            path = os.path.abspath(os.fsdecode(name))  # type: ignore[arg-type]  # noqa: PTH100
            if LOGS.search(path) and path not in self._logs:
                self._logs.add(path)
                self.write(log=path)


def _described(error: BaseException) -> dict[str, str]:
    places = [
        f"{frame.f_code.co_filename}({line}): {frame.f_code.co_name}"
        for frame, line in walk_tb(error.__traceback__)
        if not (
            _LIBRARIES.search(frame.f_code.co_filename) or frame.f_code.co_filename.startswith(_OWN_FOLDER)
        )
    ]
    return {
        "error": type(error).__name__,
        "message": str(error)[:2000],
        "place": places[-1] if places else "",
    }


def _watch_errors(journal: Journal) -> None:
    original = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        # The traceback should show the script, and not our hooks.
        link = traceback
        while link:
            while link.tb_next and link.tb_next.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
                link.tb_next = link.tb_next.tb_next
            link = link.tb_next
        original(kind, error, traceback)
        journal.end(error)

    sys.excepthook = excepthook
    atexit.register(journal.end)


class _StandIn(partial[Any]):
    """Like a built-in function, it is not bound as a class's attribute, and is pickled and copied by its name."""

    def __get__(self, instance: object, owner: type | None = None) -> "_StandIn":
        return self

    def __reduce__(self) -> Any:
        return vars(self)["__name__"]


def _watch_files(journal: Journal) -> None:
    """An audit hook would see these too, but it also runs for every hash of a tensor, which costs a step 2%."""

    def opening(
        original: Callable[..., Any], /, file: object, mode: str = "r", *rest: Any, **named: Any
    ) -> Any:
        stream = original(file, mode, *rest, **named)
        if "r" not in mode:
            journal.written(file)
        return stream

    def moving(original: Callable[..., Any], /, src: object, dst: object, **named: Any) -> None:
        original(src, dst, **named)
        journal.written(dst)

    builtins.open = io.open = update_wrapper(_StandIn(opening, io.open), io.open)
    os.replace = update_wrapper(_StandIn(moving, os.replace), os.replace)
    # The originals stay in `_io` and `posix`, so pickle must look here.
    io.open.__module__, os.replace.__module__ = "io", "os"


class _AfterImport:
    """Calls `then` once a module has been imported. Importing torch ourselves would change the script's start."""

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        finders = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._then()

            spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec


def start() -> None:
    journal = Journal(**json.loads(os.environ[VARIABLE]))

    def watch() -> None:
        try:
            from reportgen.run.hooks import install

            install(journal)
        except Exception as error:
            journal.write(fault=f"{type(error).__name__}: {error}")
        # Handlers run last to first, so this one runs while torch is still whole.
        atexit.register(journal.end)

    _watch_errors(journal)
    _watch_files(journal)
    sys.meta_path.insert(0, _AfterImport("torch", watch))
