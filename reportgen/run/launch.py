"""Runs the script as a shell would, with its own input, output and signals."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reportgen.errors import UsageError, reason
from reportgen.run.journal import VARIABLE

_SITE = Path(__file__).with_name("site")
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def command_line(typed: Sequence[str]) -> list[str]:
    """A script or `-m MODULE` runs in this Python. Anything else is a program, such as `torchrun`."""
    first = typed[0]
    if first.endswith(".py") and not Path(first).is_file():
        raise UsageError(f"{first}: no such file; check the path")
    if first == "-m" or first.endswith(".py"):
        return [sys.executable, *typed]
    if first.startswith("-"):
        raise UsageError(f"there is no option {first}; see `reportgen run --help`")
    # An environment that was not activated has its programs beside its Python.
    if not (program := shutil.which(first) or shutil.which(first, path=Path(sys.executable).parent)):
        raise UsageError(
            f"{first}: no such program; give a script that ends in .py, `-m MODULE` or a command"
        )
    return [program, *typed[1:]]


def launch(
    command: Sequence[str], journals: Path, steps: int, baselines: Sequence[int], *, stop: bool
) -> int:
    """Returns the exit code, which is minus the number of a signal that ended it."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_SITE), os.environ.get("PYTHONPATH")])),
        VARIABLE: json.dumps({"folder": str(journals), "steps": steps, "stop": stop, "baselines": baselines}),
    }
    try:
        script = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise UsageError(f"{command[0]}: cannot be started: {reason(error)}") from None

    def pass_on(number: int, _: object) -> None:
        if not _is_from_terminal(number):
            script.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    handlers = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        return script.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _is_from_terminal(number: int) -> bool:
    """A terminal sends Ctrl-C to the script too, and a second one would cut its clean-up short."""
    if sys.platform == "win32":
        return number == signal.SIGINT
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return number in (signal.SIGINT, signal.SIGQUIT) and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
