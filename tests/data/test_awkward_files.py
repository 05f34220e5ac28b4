"""Files that invite a wrong reading give the right items, or a refusal that names the cause."""

import gzip
import json
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import structlens_fast as sl
from structlens_fast.data.items import Chat, Question
from structlens_fast.data.texts import read_prompts, read_texts

FILES = Path(__file__).parents[1] / "data" / "files"
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi?"},
    {"role": "assistant", "content": "Hello."},
]


def write_records(path, *records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize(
    ("name", "items"),
    [
        ("content_with_comments.jsonl", ["The real article body."]),
        ("sentence_ent.jsonl", ["Rivers join."]),
        ("text_null.jsonl", ["ok"]),
        ("text_quote.tsv", ['"Yes," he said.', "No."]),
        (
            "text_quote2.tsv",
            ['"An open quote here', "second row", 'third ends with quote"', "fourth"],
        ),
        ("t.parquet", ["a b c", "d e f"]),
        ("chat.jsonl", [Chat(MESSAGES)] * 2),
        ("prompt_q.jsonl", [Question("Wet?", ("sand", "rain"), 1)]),
        ("passage.csv", [Question("Wet?", ("sand", "rain"), 1, "Some ctx", "", True)]),
    ],
)
def test_items(name, items):
    assert sl.read_corpus(FILES / name).items == items


@pytest.mark.parametrize(
    ("name", "answers"),
    [("headerless_sentence.csv", "BACDABA"), ("excel_tab.txt", "BACDA"), ("q.jsonl.gz", "BBA")],
)
def test_questions(name, answers):
    questions = sl.read_corpus(FILES / name).items
    assert questions[0].text == "Which is wet?"
    assert "".join(question.answer_label for question in questions) == answers


@pytest.mark.parametrize(("name", "cause"), [("ascii.pdf", "PDF"), ("bare_idx3.csv", "an index")])
def test_refusals(name, cause):
    with pytest.raises(ValueError, match=cause):
        sl.read_corpus(FILES / name)


def test_a_workbook_and_damaged_archives_are_refused_by_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "q.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "<workbook/>")
    (tmp_path / "t.txt.gz").write_bytes(gzip.compress(b"words " * 99)[:-9])
    (tmp_path / "t.parquet").write_bytes((FILES / "t.parquet").read_bytes()[:-9])
    for name, cause in [("q.xlsx", "as CSV"), ("t.txt.gz", "unzipped"), ("t.parquet", "Parquet")]:
        with pytest.raises(ValueError, match=cause):
            sl.read_corpus(tmp_path / name)


@pytest.mark.parametrize(
    "record",
    [
        {"messages": MESSAGES},
        {
            "system": "Be brief.",
            "conversations": [
                {"from": "human", "value": "Hi?"},
                {"from": "gpt", "value": "Hello."},
            ],
        },
        {"system": "Be brief.", "instruction": "Hi?", "input": "", "output": "Hello."},
    ],
)
def test_each_layout_of_a_chat_in_each_format(record, tmp_path):
    plain = write_records(tmp_path / "c.jsonl", record)
    (tmp_path / "c.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "c.parquet")
    for name in ("c.jsonl", "c.jsonl.gz", "c.parquet"):
        assert sl.read_corpus(tmp_path / name).items == [Chat(MESSAGES)]


def test_field_names_the_text(tmp_path):
    path = write_records(tmp_path / "r.jsonl", {"id": 1, "Body": "One."}, {"id": 2, "Body": "Two."})
    with pytest.raises(ValueError, match="--field"):
        sl.read_corpus(path)
    corpus = sl.read_corpus(path, field="body")
    assert corpus.items == ["One.", "Two."]
    assert corpus.describe() == f"{path}: 2 texts, from the fields body (not used: id)"


def test_a_folder_counts_the_files_that_it_skips(tmp_path):
    for name in ("a.txt", "b.html", "c.rst"):
        (tmp_path / name).write_text(name)
    with pytest.warns(sl.Notice, match="2 of the 3 files"):
        assert sl.read_corpus(tmp_path).items == ["a.txt"]


@pytest.mark.parametrize(
    ("record", "answer"),
    [
        ({"context": "c", "hypothesis": "h", "label": "c"}, "False"),
        ({"premise": "c", "hypothesis": "h", "label": 1}, "Neither"),
        ({"passage": "c", "question": "q", "label": 1}, "Yes"),
        ({"passage": "c", "question": "q", "label": False}, "No"),
        ({"context": "c", "question": "q", "options": ["x", "y"], "label": "b"}, "y"),
        ({"context": "c", "query": "q", "options": ["x", "y"], "correct_option": 0}, "x"),
        (
            {
                "article": "c",
                "problems": "[{'question': 'q', 'answer': 'B', 'options': ['x', 'y']}]",
            },
            "y",
        ),
    ],
)
def test_layouts_of_hub_sets(record, answer, tmp_path):
    (question,) = sl.read_corpus(write_records(tmp_path / "r.jsonl", record)).items
    assert question.context == "c"
    assert question.options[question.answer] == answer


@pytest.mark.parametrize(
    ("labels", "chosen"),
    [
        ({"train": "0", "validation": "1", "test": ""}, "validation"),
        ({"train_r1": "0", "dev_r1": "0", "test_r1": "1", "test_r2": "0"}, "test_r1"),
    ],
)
def test_the_split_is_a_held_out_one_with_answers(labels, chosen, tmp_path):
    card = ["---", "configs:", "- config_name: default", "  data_files:"]
    for split, label in labels.items():
        write_records(tmp_path / f"{split}.jsonl", {"ctx": "c", "endings": [*"xy"], "label": label})
        card += [f"  - split: {split}", f"    path: {split}.jsonl"]
    (tmp_path / "README.md").write_text("\n".join([*card, "---", ""]))
    corpus = sl.read_corpus(f"hf:{tmp_path}")
    assert (corpus.split, corpus.items[0].answer) == (chosen, 1)


def test_a_path_is_read_and_never_taken_for_text(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("Rivers join.")
    for given in (path, str(path), [path]):
        assert read_prompts(given) == read_texts(given, seed=0) == ["Rivers join."]
    for mistyped in ("notse.txt", "data/wiki.jsonl", "./corpus"):
        with pytest.raises(FileNotFoundError):
            read_prompts(mistyped)
        with pytest.raises(FileNotFoundError):
            read_texts(mistyped, seed=0)
    for prose in ("Open notes.txt", "and/or", "Hello"):
        assert read_prompts(prose) == [prose]
