"""Runs the script as a shell would, with its own input, output and signals."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reportgen.errors import UsageError, reason
from reportgen.run.journal import VARIABLE

_HERE = Path(__file__).parent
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
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_HERE / "site"), os.environ.get("PYTHONPATH")])),
        VARIABLE: json.dumps({"folder": str(journals), "steps": steps, "stop": stop, "baselines": baselines}),
    }
    try:
        script = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise UsageError(f"{command[0]}: cannot be started: {reason(error)}") from None
    with _signals_passed_on(script.pid):
        return script.wait()


@contextmanager
def _signals_passed_on(script: int) -> Iterator[None]:
    with ExitStack() as stack:
        if sys.platform == "win32":
            # The console sends Ctrl-C to the script too, and there is no other signal to catch.
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        else:
            numbers = [signal.Signals[name] for name in _PASSED_ON]
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
            # Without our name in its command line, `pkill -f reportgen` does not look like a signal to everyone.
            line = [sys.executable, "-IS", "relay.py", *map(str, [script, *numbers])]
            relay = stack.enter_context(subprocess.Popen(line, cwd=_HERE, stdin=subprocess.PIPE, bufsize=0))
            stack.callback(relay.kill)

            def tell(number: int, _: object) -> None:
                assert relay.stdin
                with suppress(BrokenPipeError):
                    relay.stdin.write(bytes([number]))

            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, tell))
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield
