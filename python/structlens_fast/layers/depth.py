"""The layer at which a model settles on its answer."""

from __future__ import annotations

from typing import Any

import numpy as np

from structlens_fast.trees.inputs import ArrayLike, as_array


def prediction_depth(probabilities: ArrayLike) -> Any:
    """The first layer from which the leading label stays the final one; 0 if it never changes.

    Parameters
    ----------
    probabilities : array, shape [..., layers, labels]
        Or logits. Of equal entries the first label leads.

    Returns
    -------
    int64 array, shape [...]
    """
    array = as_array(probabilities, "probabilities")
    if array.ndim < 2 or 0 in array.shape[-2:]:
        raise ValueError(
            f"probabilities must have shape [..., layers, labels], not {[*array.shape]}"
        )
    if np.isnan(array).any():
        raise ValueError(
            f"probabilities hold NaN at index {np.argwhere(np.isnan(array))[0].tolist()}"
        )
    leading = array.argmax(axis=-1)
    return ((leading != leading[..., -1:]) * np.arange(1, leading.shape[-1] + 1)).max(axis=-1)
