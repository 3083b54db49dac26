"""A module under examination, and the wording that its findings share."""

from collections.abc import Sequence
from dataclasses import dataclass

from reportgen.collectors.mlir.analysis import Analysis
from reportgen.collectors.mlir.nets import Net
from reportgen.collectors.mlir.options import MlirOptions
from reportgen.collectors.mlir.program import Tensor
from reportgen.core.text import and_more, code, one_line
from reportgen.model import Finding, Severity

_ROLES = {"input": "input", "output": "output", "scratch": "scratch buffer", "weight": "weight"}


@dataclass(frozen=True)
class Case:
    net: Net
    options: MlirOptions
    is_alone: bool
    """It is the section's only module."""
    number: int | None
    """Its place among the section's modules, if it is drawn."""

    @property
    def analysis(self) -> Analysis:
        return self.net.analysis

    def finding(
        self,
        severity: Severity,
        finding_code: str,
        subject: str,
        message: str,
        remedy: str,
        *,
        block: str,
        about: Sequence[str],
        figure: str = "",
        stands_for: int = 0,
    ) -> Finding:
        """A module that is not drawn has only its row in the table of nets to show."""
        is_drawn = self.number is not None
        return Finding(
            severity,
            finding_code,
            subject if self.is_alone else f"{self.net.name}: {subject}",
            message if self.is_alone or severity == "info" else f"In {code(self.net.name, 120)}: {message}",
            remedy,
            evidence=f"m{self.number}-{block}" if is_drawn else "module-table",
            about=tuple(about) if is_drawn else (self.net.name,),
            figure=figure,
            stands_for=stands_for,
        )

    def map_of(self, tensor: Tensor) -> str:
        return f"map{self.analysis.region_number[tensor]}"


def name_of(tensor: Tensor) -> str:
    return one_line(tensor.name, 120)


def described(tensor: Tensor) -> str:
    role = f"{_ROLES[tensor.role]}, " if tensor.role in _ROLES else ""
    return f"{code(tensor.name, 120)} ({role}{one_line(tensor.value, 30)} on line {tensor.producer.line})"


def listed(names: Sequence[str], most: int = 3) -> str:
    return and_more([code(name, 120) for name in names], most)
