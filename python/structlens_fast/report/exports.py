"""Trees and tables in other programs' formats."""

from __future__ import annotations

import csv
import io
import json
import math
import unicodedata

from structlens_fast.feedback import printable
from structlens_fast.report.tables import Cell, Table
from structlens_fast.results.analysis import Sample


def viewer_json(sample: Sample) -> str:
    """The format that the StructLens authors' viewer reads."""
    layers = [{"layer": i, "argmax_heads": row} for i, row in enumerate(sample.heads.tolist())]
    return json.dumps({"tokens": sample.tokens, "layers": layers}, ensure_ascii=False)


def _form(token: str) -> str:
    """Universal Dependencies wants NFC, and no spaces."""
    return unicodedata.normalize("NFC", printable(token).strip().replace(" ", "\u2423")) or "_"


def conllu(sample: Sample) -> str:
    """One CoNLL-U sentence per layer. Ids count from 1, and the root's head is 0."""
    forms = [_form(token) for token in sample.tokens]
    lines = []
    for layer, heads in enumerate(sample.heads.tolist()):
        lines += [f"# sent_id = layer-{layer}", f"# text = {' '.join(forms)}"]
        for token, (form, head) in enumerate(zip(forms, heads, strict=True)):
            edge = "0\troot" if head == token else f"{head + 1}\tdep"
            lines.append(f"{token + 1}\t{form}\t_\tX\t_\t_\t{edge}\t_\t_")
        lines.append("")
    return "\n".join(lines) + "\n"


def _cell(value: Cell) -> Cell:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # or a spreadsheet would run it as a formula
    return "" if isinstance(value, float) and math.isnan(value) else value


def table_csv(table: Table) -> str:
    text = io.StringIO()
    rows = ([_cell(value) for value in row] for row in [table.columns, *table.rows])
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
