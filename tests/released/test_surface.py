"""A program written against any release keeps working. Add to the lists here; never edit one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import structlens_fast as sl
from structlens_fast.data.items import Question
from tests.released import surface

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def assert_accepts_the_same_calls(now, before, name):
    for parameter in before:
        assert parameter in now, f"{name} lost or changed {parameter}"
    positional = [parameter for parameter in before if parameter[1] in POSITIONAL]
    assert now[: len(positional)] == positional, f"{name} changed its order"
    for parameter in now:
        is_required = parameter[2] == "required" and not parameter[1].startswith("VAR_")
        assert parameter in before or not is_required, f"{name} now requires {parameter[0]}"


def test_names_and_their_parameters(released):
    assert set(sl.__all__) >= set(released["star"])
    for path, before in released["names"].items():
        assert_accepts_the_same_calls(surface.parameters(surface.resolve(path)), before, path)


def test_the_attributes_of_what_is_returned(released):
    now = surface.types()
    for name, attributes in released["types"].items():
        for attribute, before in attributes.items():
            assert attribute in now[name], f"{name} lost {attribute}"
            assert_accepts_the_same_calls(now[name][attribute], before, f"{name}.{attribute}")


def test_commands_and_their_flags(released):
    now = surface.commands()
    for name, before in released["commands"].items():
        assert now[name]["arguments"] == before["arguments"], name
        for flag, traits in before["flags"].items():
            found = now[name]["flags"].get(flag)
            if (name, flag) == ("structlens-fast prune", "--out"):  # which a dry run may leave out
                found = {**found, "required": True}
            assert found == traits, f"{name} {flag}"
        for flag, traits in now[name]["flags"].items():
            assert flag in before["flags"] or not traits["required"], f"{name} requires {flag}"


@pytest.mark.parametrize(
    "name", ["Pruned", "Report", "Evaluation", "Score", "Confidence", "Dynamics", "Corpus"]
)
def test_the_types_that_users_receive_are_exported(name):
    assert getattr(sl, name) in {type(value) for value in surface.returned_objects()}
    assert name in dir(sl)


def test_notices_can_be_filtered_by_the_exported_type():
    with pytest.warns(sl.Notice, match="can spare only"):
        sl.prompts_of(sl.Corpus("q", [Question("?", ("a", "b"))]))


def test_importing_everything_needs_numpy_alone():
    heavy = "{'torch', 'transformers', 'scipy', 'sklearn', 'matplotlib'}"
    code = f"import sys; from structlens_fast import *; assert not {heavy} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
