"""Every public function documents its parameters, and has an example that runs."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

import structlens_fast as sl
from tests.docs.test_examples import MODEL_NAME, write_inputs

FUNCTIONS = [
    name
    for name in sorted({*sl.__all__, *sl._LAZY})
    if inspect.isfunction(inspect.unwrap(getattr(sl, name)))
]
NAMES = {"sl": sl, "np": np, "Path": Path, "AutoModelForCausalLM": AutoModelForCausalLM}

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.feedback.Notice")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_is_documented(name):
    function = getattr(sl, name)
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2]
    headings = re.findall(r"^(\S[^:\n]*)", section.partition("\n---")[0], re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(headings)))
    assert set(inspect.signature(function).parameters) <= documented


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(getattr(sl, name))
    if MODEL_NAME.search(text) or "wiki." in text:
        text = MODEL_NAME.sub(write_inputs(tmp_path), text)
    example = doctest.DocTestParser().get_doctest(text, dict(NAMES), name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted > 0
    assert failed == 0
