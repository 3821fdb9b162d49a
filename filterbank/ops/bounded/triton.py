"""Every value and its slope, in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...backends import cache
from ...backends.triton import agree, launch, sample
from ...core.scales import ERB_SLOPE, LEAST_ERB
from . import reference, start
from .reference import Leaf

BLOCK = tl.constexpr(128)


@triton.jit(do_not_specialize=["filters", "count"])
def bounded(
    out: tl.tensor, raws: tl.tensor, table: tl.tensor, laws: tl.tensor, filters: tl.tensor, count: tl.tensor
) -> None:
    at = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    law, step = laws + at // filters * 4, 2.0**-48
    low, span, factor, offset = tl.load(law), tl.load(law + 1), tl.load(law + 2), tl.load(law + 3)
    origin = tl.load(table + at).to(tl.float64) * step * tl.exp(tl.load(table + count + at).to(tl.float64) * step)
    unit = tl.exp(tl.load(table + 2 * count + at).to(tl.float64) * step)
    position = origin + unit * tl.load(raws + at).to(tl.float32).to(tl.float64)
    share = 1 / (1 + tl.exp(-position))
    value, slope = low + span * share, span * share * (1 - share)
    grown = factor * tl.exp(value)
    value, slope = tl.where(factor == 0, value, grown + offset), tl.where(factor == 0, slope, grown * slope)
    tl.store(out + at, tl.where(span == 0, position, value))
    tl.store(out + count + at, unit * tl.where(span == 0, 1.0, slope))


def _laws(maps: tuple[Leaf, ...]) -> list[list[float]]:
    """Rows of the sigmoid's low end and span, or zeros if it is free; and any factor and offset of its exponential."""
    rows = []
    for _, scale, low, high in maps:
        rate = {"free": 0.0, "erb": LEAST_ERB * ERB_SLOPE}.get(scale, 1.0)
        after = {"erb": [1 / ERB_SLOPE, -1 / ERB_SLOPE], "log": [1.0, 0.0]}.get(scale, [0.0, 0.0])
        rows.append([rate * low, rate * (high - low), *after])
    return rows


def supports(table: Tensor, dtype: torch.dtype) -> bool:
    return dtype != torch.float64


def values(raws: Tensor, table: Tensor, maps: list[Leaf]) -> tuple[Tensor, Tensor]:
    out, count = raws.new_empty(2, *raws.shape, dtype=torch.float64), raws.numel()
    tensors = {"out": out, "raws": raws, "table": table.contiguous(), "laws": cache.constant(out, _laws, tuple(maps))}
    launch(bounded, triton.cdiv(count, BLOCK.value), **tensors, filters=raws.size(1), count=count)
    return out[0], out[1]


def check(device: torch.device) -> None:
    """Raise unless the kernel agrees with the reference on this device."""
    maps, raws = [Leaf(scale, scale, 0.1, 3.0) for scale in ("erb", "log", "linear", "free")], sample(4, 3)
    table, leaf = start.encoded(sample(4, 3).double().flip(0), raws.double().exp()), raws.double().requires_grad_()
    want = torch.stack(reference.values(list(leaf), table, maps))
    agree(values(raws.to(device), table.to(device), maps), [want, *torch.autograd.grad(want.sum(), leaf)], 1e-9)
