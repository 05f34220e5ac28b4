import numpy as np
import pytest

import structlens_fast as sl
from structlens_fast.compat.teds import TEDS
from tests.references.teds import levenshtein

apted = pytest.importorskip("apted")
reference = pytest.importorskip("tests.references.teds")

CONTENTS = [
    "",
    "1.5",
    "15 ± 2",
    "<b>n</b>",
    "<b>a<i>b</i></b> c",
    "<unk>x",
    "表<!-- c -->&lt;b&gt;",
]
CONTENTS += ["<table><tr><td>in</td> tail</tr></table>", "<b></b>", "<br>"]
STARTS = ["td"] * 5 + ['td colspan="2"', 'td rowspan="02"', "td rowspan=2", "th", "th colspan=3"]
ONE_CELL = "<table><tr><{0}>{1}</{0}></tr></table>"


def document(table):
    return f"<html><body>{table}</body></html>"


def random_table(rng):
    def row():
        starts = rng.choice(STARTS, rng.integers(4))
        cells = [f"<{start}>{rng.choice(CONTENTS)}</{start[:2]}>" for start in starts]
        return f"<tr>{''.join(cells)}</tr>"

    rows = "".join(row() for _ in range(rng.integers(4)))
    return document(f"<table><thead>{row()}</thead><tbody>{rows}</tbody></table>")


@pytest.mark.parametrize(
    "options", [{}, {"structure_only": True}, {"ignore_nodes": ["b", "thead"]}]
)
def test_generated_and_truncated_tables(rng, options):
    true = [random_table(rng) for _ in range(40)]
    predicted = [random_table(rng) for _ in true]
    predicted[::3] = [
        html[: html.rindex(">", 0, rng.integers(8, len(html))) + 1] for html in true[::3]
    ]
    pairs = zip(predicted, true, strict=True)
    wanted = [reference.teds(apted, a, b, **options) for a, b in pairs]
    np.testing.assert_allclose(sl.teds(predicted, true, **options), wanted, atol=1e-12)
    truth = {number: {"html": html} for number, html in enumerate(true)}
    found = TEDS(n_jobs=2, **options).batch_evaluate(dict(enumerate(predicted[:-1])), truth)
    assert found == pytest.approx(dict(enumerate([*wanted[:-1], 0])))


@pytest.mark.parametrize("broken", ["", None, " \n", "no table", "<!-- -->", "<html></html>"])
def test_a_prediction_without_a_table_scores_zero(broken):
    true = document(ONE_CELL.format("td", "a"))
    assert sl.teds(broken, true) == TEDS().evaluate(broken, true) == 0


def test_a_bare_table():
    table = ONE_CELL.format("td", "a")
    assert sl.teds(table, document(table)) == 1
    with pytest.warns(sl.Notice, match="not directly inside <html><body>"):
        assert TEDS().evaluate(table, document(table)) == 0


def test_header_text_counts_only_if_asked_for():
    a, b = ONE_CELL.format("th", "ab"), ONE_CELL.format("th", "ax")
    assert (sl.teds(a, b), sl.teds(a, b, header_text=True)) == (1, 0.75)


def test_what_makes_the_official_script_raise():
    assert sl.teds("<table></table>", "<table></table>") == 1
    table = ONE_CELL.format("td", "a")
    assert sl.teds(table.replace("<td", '<td colspan="2;"'), table) == 0.5
    with pytest.raises(ValueError, match="1 predicted tables, but 2 true ones"):
        sl.teds([table], [table, table])


@pytest.mark.parametrize("tag", ["div", "figure", "center"])
def test_a_table_is_found_inside_another_element(tag):
    table = ONE_CELL.format("td", "a")
    assert sl.teds(f"<{tag}>{table}</{tag}>", table) == 1
    assert sl.teds(table, f"<{tag}>{table}</{tag}>") == 1


def test_a_missing_prediction_scores_0_and_a_missing_truth_is_named():
    table = ONE_CELL.format("td", "a")
    assert sl.teds([table, float("nan")], [table, table]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="table 1: the true HTML holds no table"):
        sl.teds([table, table], [table, "<p>a</p>"])


@pytest.mark.parametrize("longest", [3, 64, 65, 128, 200])
def test_cells_cost_their_normalised_edit_distance(rng, longest):
    for alphabet in ("ab", "abcdefgh", "a\xe9\u4e2d\U0001f600"):
        for _ in range(8):
            texts = [
                "".join(rng.choice(list(alphabet), n)) for n in (longest, rng.integers(longest + 9))
            ]
            for a, b in (texts, texts[::-1]):
                found = sl.teds(*(f"<table><tr><td>{x}</td></tr></table>" for x in (a, b)))
                expected = 1 - levenshtein(a, b) / max(len(a), len(b)) / 2
                assert found == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("structure_only", [False, True])
def test_a_large_table_with_few_errors(structure_only):
    def html(rows):
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        return f"<table>{body}</table>"

    rows = [[f"{10 * row + column:05}" for column in range(10)] for row in range(3000)]
    true = html(rows)
    for row in rows[100::120]:
        row[3] = "x" + row[3][1:]
    del rows[7]
    cost = 11 if structure_only else 11 + 25 / 5
    found = sl.teds(html(rows), true, structure_only=structure_only)
    assert found == pytest.approx(1 - cost / 33_000, abs=1e-12)
