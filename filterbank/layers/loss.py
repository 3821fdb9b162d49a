"""A perceptual loss."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import losses
from ..backends import modes
from ..bank import Gammatone, check_bank
from ..bank.state import Persistent
from ..core import checks
from ..ops.energy.distance import Known, distance
from .base import as_rows
from .cochleagram import Cochleagram
from .detach import detached
from .padding import per_row, within

# Each compression as the fused kernel's root, and the factor that turns the kernel's distance into this one.
_LAWS = {None: (1.0, 1.0), "power": (1 / 3, 1 / 3), "log": (0.0, 1.0), "db": (0.0, 10 / math.log(10))}


class CochleagramLoss(Persistent):
    """The mean absolute difference between the cochleagrams of an estimate and a target, both ``(..., T)``.

    The bank is used detached: it follows any training that it gets elsewhere, and this loss never moves it, since a
    bank could lower the loss by going deaf.

    Args:
        bank: The filters.
        hop_length: As for :class:`Cochleagram`.
        win_length: As for :class:`Cochleagram`.
        compression: ``"power"`` (the cube root, close to loudness), ``"log"``, ``"db"`` or ``None``.
        engine: As for :class:`Cochleagram`.
        reduction: ``"mean"`` over all frames, ``"sum"`` over the items' means, or ``"none"`` for each item's mean.

    >>> x = torch.randn(2, 800)
    >>> CochleagramLoss(Gammatone(16000, 16))(x, x)
    tensor(0.)
    """

    bank: Gammatone

    def __init__(
        self,
        bank: Gammatone,
        *,
        hop_length: int | None = None,
        win_length: int | None = None,
        compression: str | None = "power",
        engine: str = "auto",
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        checks.choice("reduction", reduction, ("mean", "sum", "none"))
        self.reduction = reduction
        if compression == "pcen":
            raise ValueError('compression must be "power", "log", "db" or None; PCEN would hide differences in level')
        # The view holds the same parameters. As a submodule too, the bank would be in a state dict twice, which
        # safetensors refuses.
        vars(self)["bank"] = check_bank(bank)
        layer = Cochleagram(bank, hop_length=hop_length, win_length=win_length, compression=compression, engine=engine)
        self.cochleagram = detached(layer)

    def forward(self, estimate: Tensor, target: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The loss for two ``(..., T)`` signals. With ``lengths``, as for a cochleagram, padding is left out."""
        if not torch.jit.is_scripting() and self.reduction == "mean":
            quick = self._in_one_pass(estimate, target, lengths)
            if quick is not None:
                return quick
        return self._reduced(estimate, target, lengths)

    def _reduced(self, estimate: Tensor, target: Tensor, lengths: Tensor | None) -> Tensor:
        differences, hop = self.differences(estimate, target, lengths), self.cochleagram.hop_length
        totals = differences.sum((-2, -1), dtype=torch.promote_types(differences.dtype, torch.float32))
        if lengths is None:
            frames = torch.ones_like(totals) * differences.size(-1)
        else:
            frames = ((per_row(lengths, estimate) + hop - 1) // hop).reshape(totals.shape)
        if self.reduction == "mean":
            totals, frames = totals.sum(), frames.sum()
        means = totals / (frames.clamp(min=1) * differences.size(-2))
        return (means.sum() if self.reduction == "sum" else means).to(differences.dtype)

    @torch.jit.unused
    def _in_one_pass(self, estimate: Tensor, target: Tensor, lengths: Tensor | None) -> Tensor | None:
        """The same loss by the CPU's fused kernel, where the estimate alone wants a gradient."""
        losses.check_pair(estimate, target)
        layer = self.cochleagram
        if not (modes.eager() and type(self) is CochleagramLoss and type(layer) is Cochleagram and layer.pcen is None):
            return None
        alike = (
            estimate.dtype == target.dtype == self.bank.dtype
            and estimate.is_cpu
            and target.is_cpu
            and self.bank.raw_gain.is_cpu
        )
        if not (alike and estimate.dtype == torch.float32 and modes.wants_grad(estimate)) or target.requires_grad:
            return None
        checks.audio("audio", estimate)
        size = estimate.size(-1)
        x, y = as_rows(estimate, 1), as_rows(target, 1)
        sizes = torch.full((len(x), 1), size, device="cpu") if lengths is None else per_row(lengths, estimate)
        if lengths is not None:
            x, y = within(x, sizes), within(y, sizes)
        counts, (root, factor) = layer.n_frames(sizes).flatten(), _LAWS[layer.compression]
        recipe = layer._recipe_and_advances(False)  # noqa: SLF001
        found = distance(x, y, recipe, layer.framing(size, recipe.size), counts, root, layer.engine)
        if found is None:
            return None
        total = Known.apply(x, *found, lambda rows: self.differences(rows, y, sizes.flatten()).sum() / factor)
        return total * (factor / (max(int(counts.sum()), 1) * self.bank.n_filters))

    def differences(self, estimate: Tensor, target: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., C, frames)``, before the mean."""
        losses.check_pair(estimate, target)
        return torch.abs(self.cochleagram(estimate, lengths) - self.cochleagram(target, lengths))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"reduction": "mean"} | state)

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        """The first two releases saved the bank under both names."""
        for name in self.bank.state_dict() if "bank" in vars(self) else ():
            state_dict.pop(f"{prefix}bank.{name}", None)
