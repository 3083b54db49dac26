"""Passes on to the script each signal that only `reportgen run` got: python relay.py PID SIGNAL...

A terminal, `timeout` or a scheduler signals every process of the job. The script then has the signal already, and a
second one would cut its clean-up short. A process cannot see who else got its signal, but this one is a bystander:
what reaches it too went to everyone. The command writes each of its own signals to our input, as one byte.
"""

import os
import signal
import sys
import time
from contextlib import suppress

_SECONDS_TO_REACH_EVERYONE = 0.2
# `timeout` signals its child and then the group, so the command can get one signal twice.
_SECONDS_OF_ONE_SIGNAL = 1


def relay(script: int, numbers: list[int]) -> None:
    until: dict[int, float] = {}

    def note(number: int, _: object) -> None:
        until[number] = time.monotonic() + _SECONDS_OF_ONE_SIGNAL

    for number in numbers:
        signal.signal(number, note)
    # They were blocked while this process started.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    while told := os.read(0, 1):
        time.sleep(_SECONDS_TO_REACH_EVERYONE)
        with suppress(ProcessLookupError):
            if time.monotonic() > until.get(told[0], 0) or os.getpgid(script) != os.getpgrp():
                os.kill(script, told[0])


if __name__ == "__main__":
    relay(int(sys.argv[1]), list(map(int, sys.argv[2:])))
