"""Run a function over a large tile in strips. What fits a CPU's cache runs several times faster."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def in_strips(
    function: Callable[..., Sequence[Tensor]], layers: Sequence[Tensor], rows: int, overlap: int = 0
) -> list[Tensor]:
    """`function(*layers)`, worked out `rows` rows at a time, where no output sees past `overlap`.

    All tensors are [n, width, rows, columns]. Rows are those of the first layer. Other layers and
    the outputs may be on coarser grids, whose cells must divide `rows` and `overlap`.
    """
    height = layers[0].shape[2]
    if not layers[0].is_cpu or height <= rows:
        return list(function(*layers))
    whole: list[Tensor] = []
    for top in range(0, height, rows):
        start, stop = max(top - overlap, 0), min(top + rows + overlap, height)
        outputs = function(*(_rows(layer, start, stop, height) for layer in layers))
        whole = whole or [_empty_for(out, stop - start, height) for out in outputs]
        for target, out in zip(whole, outputs, strict=True):
            kept = _rows(out, top - start, top - start + rows, stop - start)
            _rows(target, top, top + rows, height).copy_(kept)
    return whole


def _empty_for(strip: Tensor, rows: int, height: int) -> Tensor:
    """Room for `height` rows, where the strip stands for `rows`. Its memory is laid out alike."""
    count, width, own_rows, columns = strip.shape
    layout = torch.channels_last if strip.stride(1) == 1 else torch.contiguous_format
    shape = (count, width, height * own_rows // rows, columns)
    return torch.empty(shape, dtype=strip.dtype, memory_format=layout)


def _rows(layer: Tensor, start: int, stop: int, height: int) -> Tensor:
    """Rows `start` to `stop`, counted as if the layer had `height` of them."""
    coarsening = height // layer.shape[2]
    return layer[:, :, start // coarsening : stop // coarsening]
