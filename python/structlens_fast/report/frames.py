"""Results as pandas DataFrames, beside the columns that the user's own data brought."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from structlens_fast._types import JsonObject
from structlens_fast.about import needs_extra
from structlens_fast.feedback import notice

if TYPE_CHECKING:
    import pandas


def with_own_columns(
    rows: Sequence[JsonObject],
    fields: Sequence[JsonObject],
    details: Sequence[Mapping[str, ArrayLike]] = (),
) -> pandas.DataFrame:
    """Put each row's `fields` beside it. With `details`, it is repeated beside each of their rows.

    A field with the name of one of our columns is renamed. An id that we took from a field keeps
    that field's type, so that the frame joins with the user's own.
    """
    with needs_extra("eval"):
        import pandas

    ours = pandas.DataFrame(list(rows))
    theirs = pandas.DataFrame(list(fields), index=ours.index)
    if "id" in theirs and theirs["id"].astype(str).tolist() == ours["id"].tolist():
        ours["id"] = theirs.pop("id")
    if details:
        ours = ours.join(
            pandas.concat(map(pandas.DataFrame, details), keys=ours.index).droplevel(1), how="inner"
        )
    for name in theirs.columns.intersection(ours.columns):
        notice(f"your column {name!r} is named 'own_{name}', since the results have that name too")
        theirs = theirs.rename(columns={name: f"own_{name}"})
    return ours.join(theirs).reset_index(drop=True)
