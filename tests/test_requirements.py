"""The CPU build of torch requires none of these packages, so it would hide a conflicting pin."""

from pathlib import Path

from packaging.requirements import Requirement

LINES = (Path(__file__).parents[1] / "requirements-dev.txt").read_text().splitlines()
REQUIREMENTS = [Requirement(line) for line in LINES if line and not line.startswith("#")]
CHOSEN_BY_TORCH = ("triton", "nvidia-", "cuda-")


def test_we_leave_to_torch_what_its_usual_linux_wheel_pins():
    for requirement in REQUIREMENTS:
        if requirement.name.startswith(CHOSEN_BY_TORCH):
            assert {each.operator for each in requirement.specifier} <= {">="}, requirement


def test_our_bound_on_triton_admits_the_version_that_torch_pins():
    by_name = {requirement.name: requirement.specifier for requirement in REQUIREMENTS}
    triton_of_torch = {"==2.13.0": "3.7.1"}
    assert triton_of_torch[str(by_name["torch"])] in by_name["triton"]
