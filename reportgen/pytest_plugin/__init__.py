"""The pytest plug-in. pytest loads it for every test run, so it imports the rest only when that is needed."""

# Annotations stay text, because pytest before 7 lacks the classes that they name.
from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from reportgen.pytest_plugin.recorder import Recorder


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("reportgen", "one report of what the tests profiled and measured")
    group.addoption("--reportgen", metavar="PATH", help="Write the report here; as JSON if it ends in .json.")
    group.addoption(
        "--reportgen-baseline", metavar="PATH", help="A report, its JSON or an archive to compare with."
    )
    group.addoption(
        "--reportgen-config",
        metavar="PATH",
        help="A reportgen config with budgets. It does not need `sections`.",
    )


def _is_reported(config: pytest.Config) -> bool:
    return any(config.getoption(name) for name in ("reportgen", "reportgen_baseline", "reportgen_config"))


def pytest_configure(config: pytest.Config) -> None:
    if _is_reported(config):
        from reportgen.pytest_plugin.run import register

        register(config)


@pytest.fixture(name="reportgen")
def reportgen_fixture(request: pytest.FixtureRequest) -> Recorder:
    """Adds to the report of --reportgen: `reportgen.profile(step)` and `reportgen.record(accuracy=0.9)`."""
    from reportgen.pytest_plugin.recorder import RECORDER, Recorder

    made = Recorder(is_reported=_is_reported(request.config))
    request.node.stash[RECORDER] = made
    return made
