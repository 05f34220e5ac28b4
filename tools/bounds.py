"""Prints each dependency in pyproject.toml, pinned to its lower bound. Needs Python 3.11."""

from __future__ import annotations

from pathlib import Path

import tomllib

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


def lowest_versions() -> list[str]:
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    requirements = list(project["dependencies"])
    for extra in project["optional-dependencies"].values():
        requirements += extra
    return [requirement.partition(",")[0].replace(">=", "==") for requirement in requirements]


if __name__ == "__main__":
    print("\n".join(lowest_versions()))
