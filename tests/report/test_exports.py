import csv
import json

import structlens_fast as sl
from structlens_fast.report.tables import Table, table_csv
from tests.report.results import HOSTILE, analysis


def test_exported_files(tmp_path):
    result, folder = analysis(HOSTILE * 3), tmp_path
    sl.build_report(result).save(folder)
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
    assert table_csv(Table("", ["a", "b"], [["=1+1", -1.5]])) == "a,b\r\n'=1+1,-1.5\r\n"
