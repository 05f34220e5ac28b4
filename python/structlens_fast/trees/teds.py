"""TEDS (Zhong et al. 2020), the score of an HTML table against the true one."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, overload

import numpy as np

from structlens_fast import _core
from structlens_fast._types import Floats
from structlens_fast.about import needs_extra
from structlens_fast.trees.costs import WeightedTree, Weights
from structlens_fast.trees.edit import tree_edit_distance

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

# In a cell's content, a tag counts as one character. No parsed text holds these.
_SURROGATES = range(0xD800, 0xE000)


def parse_table(html: str | None, *, needs_document: bool = False) -> Element | None:
    """Find the first table, if there is one.

    With `needs_document`, only one directly under a written `body` counts, as in IBM's script.
    """
    with needs_extra("tables"):
        import lxml.etree
        import lxml.html

    if not html or (isinstance(html, float) and math.isnan(html)):  # pandas reads "" as NaN
        return None
    if not isinstance(html, str | bytes):
        raise TypeError(f"a table must be a string of HTML, not {type(html).__name__}")
    parse = lxml.html.fromstring if needs_document else lxml.html.document_fromstring
    # lxml.html's own parser would wrap every element in a Python class, which is slow.
    parser = lxml.etree.HTMLParser(remove_comments=True, encoding="utf-8")
    try:
        root = parse(
            html.encode(errors="replace") if isinstance(html, str) else html, parser=parser
        )
    except lxml.etree.ParserError:  # nothing but white space or comments
        return None
    return root.find("body/table" if needs_document else ".//table")


def _span(value: str) -> int | str:
    try:
        return int(value)
    except ValueError:  # a broken span equals only itself
        return value


def _spans(cell: Element) -> tuple[int | str, int | str]:
    if not cell.keys():
        return 1, 1
    return _span(cell.get("colspan", "1")), _span(cell.get("rowspan", "1"))


class _Spelling(dict[Hashable, str]):
    """Gives each tag a character."""

    def __missing__(self, tag: Hashable) -> str:
        if len(self) == len(_SURROGATES):
            raise ValueError(f"the cells hold over {len(_SURROGATES):,} different tags")
        self[tag] = chr(_SURROGATES[len(self)])
        return self[tag]

    def content(self, element: Element) -> str:
        """Spell what is inside an element. The parser limits the depth of this recursion."""
        if not len(element):
            return element.text or ""
        pieces = [element.text or ""]
        for child in element:
            pieces += [self["opening", child.tag], self.content(child)]
            if child.tag != "unk":
                pieces.append(self["closing", child.tag])
            if child.tag != "td":
                pieces.append(child.tail or "")
        return "".join(pieces)


class _Nodes:
    """A table's elements down to its cells, in preorder. Nodes of unlike kinds cost 1 to rename."""

    def __init__(self, table: Element, cell_tags: Collection[str], spelling: _Spelling) -> None:
        self.heads: list[int] = []
        self.kinds: list[Hashable] = []
        self.contents: list[str] = []
        waiting = [(table, 0)]
        while waiting:
            element, head = waiting.pop()
            tag = element.tag  # lxml makes a new string each time
            if tag in cell_tags:
                self.kinds.append((tag, _spans(element)))
                self.contents.append(spelling.content(element))
            else:
                self.kinds.append(tag)
                self.contents.append("")
                waiting += [(child, len(self.heads)) for child in reversed(element)]
            self.heads.append(head)


def _structure_distance(a: _Nodes, b: _Nodes) -> float:
    return tree_edit_distance(a.heads, b.heads, labels_a=a.kinds, labels_b=b.kinds)


def _distance(a: _Nodes, b: _Nodes) -> float:
    codes = _core.LabelCodes()
    kinds_a, kinds_b = (codes.encode(tuple(each.kinds)) for each in (a, b))
    renames = _core.text_renames(kinds_a, tuple(a.contents), kinds_b, tuple(b.contents))
    first, second = (
        WeightedTree.by_node(np.array(each.heads, np.int32), np.ones(len(each.heads)))
        for each in (a, b)
    )
    return Weights([first], [second], renames).distances().item()


@dataclass(frozen=True)
class TableScorer:
    """The options of `teds`."""

    structure_only: bool
    ignore_nodes: str | Iterable[str] | None
    header_text: bool = False

    def score(self, predicted: Element | None, true: Element | None) -> float:
        with needs_extra("tables"):
            import lxml.etree

        if predicted is None or true is None:
            return 0.0
        ignored = [self.ignore_nodes] if isinstance(self.ignore_nodes, str) else self.ignore_nodes
        for table in (predicted, true):
            lxml.etree.strip_tags(table, *(ignored or ()))
        elements = max(table.xpath("count(.//*)") for table in (predicted, true))
        cell_tags = ("td", "th") if self.header_text else ("td",)
        spelling = _Spelling()
        a, b = (_Nodes(table, cell_tags, spelling) for table in (predicted, true))
        try:
            cost = _structure_distance(a, b) if self.structure_only else _distance(a, b)
        except ValueError as error:
            raise ValueError(
                f"tables of {len(a.heads):,} and {len(b.heads):,} elements are past the limits of "
                "the edit distance: they are too far apart, or their cells are too long"
            ) from error
        return 1 - cost / max(elements, 1)


@overload
def teds(  # type: ignore[overload-overlap]
    predicted: str | None,
    true: str | None,
    *,
    structure_only: bool = False,
    ignore_nodes: Iterable[str] | None = None,
    header_text: bool = False,
) -> float: ...
@overload
def teds(
    predicted: Iterable[str | None],
    true: Iterable[str | None],
    *,
    structure_only: bool = False,
    ignore_nodes: Iterable[str] | None = None,
    header_text: bool = False,
) -> Floats: ...
def teds(
    predicted: Iterable[str | None] | None,
    true: Iterable[str | None] | None,
    *,
    structure_only: bool = False,
    ignore_nodes: Iterable[str] | None = None,
    header_text: bool = False,
) -> float | Floats:
    """Score a predicted HTML table against the true one, as PubTabNet's official script does.

    Unlike that script, it finds a table anywhere. It needs the `[tables]` extra.

    Parameters
    ----------
    predicted, true : str, or lists of str of one length
        The first table counts. A prediction without one scores 0, and a truth must have one.
    structure_only : bool
        Ignore the cells' contents.
    ignore_nodes : iterable of str, optional
        Tags to strip, whose text stays.
    header_text : bool
        Read a `th` as a cell. The official score ignores its text and its spans.

    Returns
    -------
    float, or a float64 array for lists
        1 - the edit distance / the larger table's number of elements.

    Examples
    --------
    >>> true = "<table><tr><td>2024</td><td>17.5</td><td>kg</td></tr></table>"
    >>> sl.teds(true.replace("17.5", "11.5"), true)
    0.9375
    """
    if ignore_nodes is not None and not isinstance(ignore_nodes, str):
        ignore_nodes = list(ignore_nodes)
    scorer = TableScorer(structure_only, ignore_nodes, header_text)

    def score(prediction: str | None, truth: str | None) -> float:
        table = parse_table(truth)
        if table is None:
            raise ValueError("the true HTML holds no table")
        return scorer.score(parse_table(prediction), table)

    if isinstance(predicted, str | float | None) and isinstance(true, str | None):
        return score(predicted, true)
    firsts, seconds = _listed(predicted), _listed(true)
    if len(firsts) != len(seconds):
        raise ValueError(f"there are {len(firsts)} predicted tables, but {len(seconds)} true ones")
    scores = np.empty(len(firsts))
    for index, pair in enumerate(zip(firsts, seconds, strict=True)):
        try:
            scores[index] = score(*pair)
        except (ValueError, TypeError) as error:
            raise type(error)(f"table {index}: {error}") from error
    return scores


def _listed(tables: Iterable[str | None] | None) -> Sequence[str | None]:
    if tables is None or isinstance(tables, str | Mapping):
        raise TypeError("give two strings of HTML, or two lists of them")
    return list(tables)
