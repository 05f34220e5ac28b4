"""The layer at which a model settles on its answer."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import as_array
from structlens_fast._types import Integers


def prediction_depth(probabilities: ArrayLike) -> Integers:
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
    differs = leading != leading[..., -1:]
    following_layer = np.arange(1, leading.shape[-1] + 1)
    return np.where(differs, following_layer, 0).max(axis=-1)
