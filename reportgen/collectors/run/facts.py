"""What a section on a whole run stores. The times and the memory of its steps are the section's curves."""

from reportgen.model import Record


class Steps(Record, frozen=True):
    """The steps of one kind."""

    kind: str
    count: int
    median_us: float
    total_us: float


class RankSteps(Record, frozen=True):
    rank: int
    steps: int
    median_us: float | None
    peak_bytes: int | None


class RunFacts(Record, frozen=True):
    command: str
    ending: str
    """How the script ended, as a sentence."""
    duration_us: int
    steps_by: str
    kinds: tuple[Steps, ...]
    ranks: tuple[RankSteps, ...]
    traced: tuple[int, int] | None = None
    """The first and the last step of the trace, unless that is the script's own."""
    memory_of: str = ""
