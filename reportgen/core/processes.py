"""How a collector starts further processes, and hands out work."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

Task = TypeVar("Task")
LIFELINE = "reportgen lifeline"
"""The name of a worker's second thread. It only waits for the parent to end, and so holds no lock."""


def start_method() -> Literal["fork", "spawn"]:
    """A copy starts at once, with all imports done. It is safe in a worker that has no other thread."""
    names = [thread.name for thread in threading.enumerate()]
    return "fork" if sys.platform == "linux" and len(names) == 2 and LIFELINE in names else "spawn"


def in_order(submit: Callable[[Task], Any], tasks: Iterable[Task], window: int) -> Iterator[Any]:
    """Keeps only a few tasks in flight, so that memory does not grow with their number. `submit` returns a future."""
    pending: deque[Any] = deque()
    for task in tasks:
        pending.append(submit(task))
        if len(pending) >= window:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
