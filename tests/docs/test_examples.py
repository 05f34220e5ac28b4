"""Runs each page's examples in order. A `text` block after an example is what it must print."""

import re
import shlex
from pathlib import Path

import pytest

import structlens_fast as sl
from structlens_fast.data.texts import sample_text
from tests import built
from tests.studies.syntax.test_syntax import ENGLISH

ROOT = Path(__file__).parents[2]
TASK_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
FINDINGS = ROOT / "docs" / "findings.md"
MODEL_NAME = re.compile(r"(distilbert|HuggingFaceTB|openai-community)/[\w-]+")
EXAMPLE = re.compile(r"```(python|sh)\n((?:(?!```).*\n)*)```\n(?:\n```text\n([^`]*)```)?")

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.feedback.Notice")


def commands(script):
    """The arguments of our own commands, also those that torchrun starts."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for program in ("structlens-fast", "structlens_fast"):
            if program in words:
                yield words[words.index(program) + 1 :]


def assert_starts_with(printed, shown):
    """A page may show only the start of a long output. Decimals may differ between CPUs."""
    expected = shown.split()
    for found, word in zip(printed.split()[: len(expected)], expected, strict=True):
        if re.fullmatch(r"\d+\.\d+", word):
            assert float(found) == pytest.approx(float(word), rel=2e-3, abs=3e-3)
        else:
            assert found == word


def run_examples(page, cli, capsys):
    names = {}
    for language, code, shown in EXAMPLE.findall(page):
        capsys.readouterr()
        if language == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        else:
            printed = "".join(cli(*arguments)[0] for arguments in commands(code))
        assert_starts_with(printed, shown)


def write_inputs(folder):
    """Writes the files that examples name, and returns the folder of a tiny model."""
    for split in ("train", "valid", "test"):
        (folder / f"wiki.{split}.raw").write_text(sample_text()[:3000], "utf-8")
    (folder / "treebank.conllu").write_text(ENGLISH, "utf-8")
    for split in ("dev", "test"):
        (folder / "mmlu" / split).mkdir(parents=True)
        rows = "".join(f"Is {split} {number} odd?,no,yes,A\n" for number in range(5))
        (folder / "mmlu" / split / f"parity_{split}.csv").write_text(rows)
    return built.saved(folder / "model", built.trained())


def has_examples(path):
    examples = EXAMPLE.findall(path.read_text("utf-8"))
    return any(language == "python" or list(commands(code)) for language, code, _ in examples)


@pytest.mark.parametrize(
    "path",
    [path for path in TASK_PAGES if has_examples(path) and path not in (TUTORIAL, FINDINGS)],
    ids=lambda path: path.name,
)
def test_a_page_runs_on_a_tiny_model(path, cli, capsys, tmp_path):
    model = write_inputs(tmp_path)
    run_examples(MODEL_NAME.sub(model, path.read_text("utf-8")), cli, capsys)


@pytest.mark.pretrained
def test_the_tutorial_shows_real_output(cli, capsys):
    run_examples(TUTORIAL.read_text("utf-8"), cli, capsys)


def test_the_long_runs_use_flags_that_exist(cli):
    for _, script, _ in EXAMPLE.findall(FINDINGS.read_text("utf-8")):
        for arguments in commands(script):
            assert "Usage" in cli(*arguments, "--help")[0]


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"::: structlens_fast\.(\w+)", (ROOT / "docs/reference/api.md").read_text())
    assert sorted(listed) == sorted({*sl.__all__, *sl._LAZY} - {"__version__"})
