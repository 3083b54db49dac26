"""Pauses Python's search for reference cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_cycle_search() -> Iterator[None]:
    """For code that makes very many objects and no cycles, which the search would go through again and again."""
    # Of two threads, one that finds it paused must not pause it again: the other may have just resumed it.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
