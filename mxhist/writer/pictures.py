"""mxboard's `make_image_grid`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import arguments as checks
from ..board import images
from ..models.arrays import as_numpy, like


def make_image_grid(
    tensor: Any,
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    norm_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0,
    square_image: bool = False,
) -> Any:
    """Lay out a batch or a list of images, `nrow` to a row, as one CHW array of the same kind.

    `normalize` maps `norm_range`, or else the range of the values, to [0, 1]: of each image with
    `scale_each`. `square_image` gives as many rows as columns.

        writer.add_image("filters", make_image_grid(net[0].weight.data(), normalize=True))
    """
    nrow, padding = checks.whole_number("nrow", nrow, 1), checks.whole_number("padding", padding, 0)
    if norm_range is not None and len(norm_range) != 2:
        raise ValueError(f"norm_range must be (min, max), not {norm_range!r}")
    array, is_list = as_numpy(tensor), isinstance(tensor, (list, tuple))
    batch = images.as_batch(array, "NHW" if is_list and array.ndim == 3 else None)
    if normalize:
        batch = batch.astype(np.result_type(batch.dtype, np.float32))
        for part in batch if scale_each else [batch]:
            low, high = (np.nanmin(part), np.nanmax(part)) if norm_range is None else norm_range
            part.clip(low, high, out=part)
            part -= low
            part /= (high - low) or 1
    grid = images.grid(batch, nrow, padding, pad_value, square_image)
    return like(tensor[0] if is_list else tensor, grid.copy())
