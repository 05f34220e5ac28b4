"""TEDS from its definition, one pair of nodes at a time."""

import lxml.etree
import lxml.html


def levenshtein(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, start=1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def content(cell):
    items = list(cell.text or "")
    for inner in cell:
        items += [f"<{inner.tag}>", *content(inner)]
        items += [] if inner.tag == "unk" else [f"</{inner.tag}>"]
        items += [] if inner.tag == "td" else list(inner.tail or "")
    return items


class Node:
    def __init__(self, element, structure_only):
        is_cell = element.tag == "td"
        spans = [int(element.get(name, 1)) for name in ("colspan", "rowspan") if is_cell]
        self.kind = (element.tag, spans)
        self.content = content(element) if is_cell and not structure_only else []
        self.children = [] if is_cell else [Node(child, structure_only) for child in element]


def rename(a, b):
    if a.kind != b.kind:
        return 1.0
    return levenshtein(a.content, b.content) / max(len(a.content), len(b.content), 1)


def teds(apted, predicted, true, structure_only=False, ignore_nodes=()):
    """`apted` is that package, or one like it."""
    parser = lxml.html.HTMLParser(remove_comments=True, encoding="utf-8")
    tables = [
        lxml.html.fromstring(html, parser=parser).find("body/table") for html in (predicted, true)
    ]
    if tables[0] is None or tables[1] is None:
        return 0.0
    for table in tables:
        lxml.etree.strip_tags(table, *ignore_nodes)
    config = apted.Config()
    config.rename = rename
    trees = [Node(table, structure_only) for table in tables]
    distance = apted.APTED(*trees, config).compute_edit_distance()
    return 1 - distance / max(1, *(len(table.findall(".//*")) for table in tables))
