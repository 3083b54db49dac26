"""The parent's side of a worker process: it starts the worker, reads its answers and cleans up after it."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from reportgen.core.text import one_line
from reportgen.pipeline.forking import Forked, can_fork
from reportgen.pipeline.worker import Failure, Note, SectionResult, Task, main

# This starts a fresh interpreter. multiprocessing's spawn would too, but it imports the caller's script again.
# -P keeps Python files that lie beside the inputs from being imported.
_COMMAND = [sys.executable, "-P", "-c", "from reportgen.pipeline.worker import main; main()"]
_MESSAGES: msgspec.json.Decoder[Note | Failure | SectionResult] = msgspec.json.Decoder(
    Note | Failure | SectionResult
)


class Worker:
    """It starts at once, and waits for its task. Only the command line, which owns its process, may fork."""

    def __init__(self, *, may_fork: bool = False) -> None:
        self._outcome: SectionResult | Failure | None = None
        self._listener: threading.Thread | None = None
        self._stopped = False
        self._scratch = tempfile.TemporaryDirectory(prefix="reportgen-", ignore_cleanup_errors=True)
        self._log = Path(self._scratch.name, "worker.log")
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TMPDIR": self._scratch.name}
        self._process: Forked | subprocess.Popen[bytes]
        with self._log.open("wb") as log:
            stderr = None if os.environ.get("REPORTGEN_DEBUG") else log.fileno()
            if may_fork and can_fork():
                self._process = Forked(main, stderr, environment)
            else:
                self._process = subprocess.Popen(
                    _COMMAND,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    env=os.environ | environment,
                    start_new_session=True,
                )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()
        if self._listener:
            self._listener.join(timeout=2)
        else:
            self._answers.close()
            with suppress(OSError):
                self._requests.close()
        self._scratch.cleanup()

    def import_ahead(self, module: str) -> None:
        """Has it import a module while it waits for its task."""
        with suppress(OSError):
            self._send(pickle.dumps(module))

    def start(self, task: Task, on_note: Callable[[str], None]) -> None:
        # Pickled here, because the caller goes on to use the task, which changes what it has cached.
        request = pickle.dumps(task)
        self._listener = threading.Thread(
            target=self._exchange_messages, args=(request, on_note), daemon=True
        )
        self._listener.start()

    def wait(self, cancelled: threading.Event) -> SectionResult | Failure:
        assert self._listener
        while self._listener.is_alive() and self._process.poll() is None and not cancelled.is_set():
            self._listener.join(timeout=0.05)
        if self._outcome is None and not cancelled.is_set():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=2)
        # Its children may still hold the pipe that the listener reads.
        self._stop()
        self._listener.join(timeout=2)
        return self._outcome or Failure(self._why_it_ended())

    def _send(self, request: bytes) -> None:
        self._requests.write(request)
        self._requests.flush()

    def _exchange_messages(self, request: bytes, on_note: Callable[[str], None]) -> None:
        with suppress(OSError), self._requests, self._answers:
            self._send(request)
            for line in self._answers:
                try:
                    message = _MESSAGES.decode(line)
                except msgspec.ValidationError as error:
                    message = Failure(f"The collector returned what cannot be stored: {error}.")
                except msgspec.DecodeError:
                    continue  # The line was printed at start-up, or the worker died while writing it.
                if not isinstance(message, Note):
                    self._outcome = message
                    return
                on_note(message.text)

    def _stop(self) -> None:
        if self._stopped:
            return
        if sys.platform == "win32":
            subprocess.run(
                ["taskkill", "/T", "/F", "/PID", str(self._process.pid)], capture_output=True, check=False
            )
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGTERM)
            # A worker that was forked a moment ago has no group of its own yet.
            self._process.send_signal(signal.SIGTERM)
        try:
            self._process.wait(timeout=2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._stopped = True

    def _why_it_ended(self) -> str:
        code = self._process.wait()
        if code == -9:
            return (
                "The worker was killed (SIGKILL), most likely because it ran out of memory; "
                "lower --jobs, or give the section fewer inputs."
            )
        how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        said = self._log.read_bytes()[-2000:].decode("utf-8", "replace").strip().splitlines()
        last_output = f' Its last output was "{one_line(said[-1], 300)}".' if said else ""
        return f"The worker {how} before it finished.{last_output} Set REPORTGEN_DEBUG=1 to see its output."
