"""Prints pip constraints that hold every dependency to the lowest version that pyproject.toml allows."""

import tomllib
from itertools import chain
from pathlib import Path


def main() -> None:
    text = (Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        print(requirement.replace(">=", "=="))


if __name__ == "__main__":
    main()
