"""A pytest plugin for `tools.mutate`, whose faults do not reach another Python process."""

from __future__ import annotations

import sys

import pytest


def _skip_on_starting_python(event: str, arguments: tuple[object, ...]) -> None:
    if event == "subprocess.Popen" and arguments[0] == sys.executable:
        pytest.skip("starts another Python process")


def pytest_sessionstart() -> None:
    sys.addaudithook(_skip_on_starting_python)
