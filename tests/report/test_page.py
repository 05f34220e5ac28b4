import csv
import json
import os
import shutil

import numpy as np
import pytest

import structlens_fast as sl
from structlens_fast.report.exports import table_csv
from structlens_fast.report.tables import Table

HOSTILE = [
    "</script>",
    "<img src=x onerror=alert(1)>",
    "$x^$",
    "=1+1",
    "树",
    "\t\n",
    "<!--",
    "{{7}}",
]


def sample(rng, tokens):
    states = rng.normal(size=(7, len(tokens), 4)) * 0.2 + rng.normal(size=(len(tokens), 4))
    similarity = {
        metric: sl.layer_similarity(states, metric) for metric in ("cos-base", "edge-edit")
    }
    return sl.Sample(tokens, sl.forward_trees(states), similarity)


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    samples = [sample(rng, HOSTILE * 3), sample(rng, [f" w{i}" for i in range(4096)])]
    settings = {"model": "<b>$x^$</b>", "metrics": ["cos-base", "edge-edit"], "pairs": "all"}
    return sl.Analysis(samples, settings)


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("report")
    sl.build_report(result).save(path)
    return path


@pytest.fixture
def page(folder):
    from playwright.sync_api import sync_playwright

    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        page, problems = driver.chromium.launch(executable_path=browser).new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r))
        page.goto((folder / "report.html").as_uri())
        yield page
        assert not problems


def test_tokens_stay_text(page):
    assert page.inner_text("h1") == "<b>$x^$</b>"
    labels = page.locator("#arcs text").all_text_contents()
    assert labels[:6] == ["</script>", "<img src=x o", "$x^$", "=1+1", "树", "\\t\\n"]
    assert "_</script>" in page.inner_text("#patterns")
    assert page.locator("img[src=x], b").count() == 0


def test_hover_and_borders(page, result):
    for mean, matrix in [(True, result.similarity), (False, result.samples[0].similarity)]:
        page.set_checked("#mean", mean)
        image = page.locator("#map-edge-edit image").first
        side = image.bounding_box()["width"]
        image.hover(position={"x": side * 2.5 / 7, "y": side * 1.5 / 7})
        assert f"layers 2 and 5: {matrix['edge-edit'][2, 5]:.4f}" in page.inner_text("#tip")
        borders = sl.find_islands(matrix["edge-edit"]).borders
        assert page.locator("#map-edge-edit .border").count() == len(borders)


def test_a_long_sample_marks_its_changed_edges_in_a_few_elements(page, result):
    page.select_option("#sample", "1")
    page.fill("#layer", "4")
    heads = result.samples[1].heads
    for first, last in [(0, 4095), (1000, 1029)]:
        page.fill("#first", str(first))
        page.fill("#last", str(last))
        changed = (heads[3] != heads[4])[first : last + 1].sum()
        assert page.get_attribute("#arcs .added", "d").count("M") == changed
        assert page.inner_text("#changes").startswith(f"{changed} of {last - first + 1} ")
        assert page.locator("#arcs *").count() < 50


def test_a_notebook_shows_the_page(page, result):
    page.goto("about:blank")
    page.set_content(sl.Analysis(result.samples[:1], result.settings)._repr_html_())
    assert page.frame_locator("iframe").locator("#arcs text").first.text_content() == "</script>"


def test_exported_files(folder, result):
    heads = result.samples[0].heads
    tree = json.loads((folder / "trees/000000.json").read_bytes())
    assert tree["tokens"] == HOSTILE * 3
    assert tree["layers"][2] == {"layer": 2, "argmax_heads": heads[2].tolist()}
    sentence = (folder / "trees/000000.conllu").read_text("utf-8").split("\n\n")[2]
    rows = [line.split("\t") for line in sentence.split("\n")[2:]]
    assert {len(row) for row in rows} == {10}
    assert [int(row[6]) for row in rows] == [0, *(heads[2, 1:] + 1)]
    with (folder / "tables/influence.csv").open(encoding="utf-8-sig") as file:
        column = [float(row["edge-edit"]) for row in csv.DictReader(file)]
    assert column == result.influence["edge-edit"].tolist()
    assert (folder / "overview.pdf").read_bytes().startswith(b"%PDF")
    assert table_csv(Table("", ["a", "b"], [["=1+1", -1.5]])) == "a,b\n'=1+1,-1.5\n"
