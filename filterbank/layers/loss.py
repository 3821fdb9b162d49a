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
from .cochleagram import Cochleagram, checked_lengths
from .detach import detached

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
    ) -> None:
        super().__init__()
        if compression == "pcen":
            raise ValueError('compression must be "power", "log", "db" or None; PCEN would hide differences in level')
        # The view holds the same parameters. As a submodule too, the bank would be in a state dict twice, which
        # safetensors refuses.
        vars(self)["bank"] = check_bank(bank)
        layer = Cochleagram(bank, hop_length=hop_length, win_length=win_length, compression=compression, engine=engine)
        self.cochleagram = detached(layer)

    def forward(self, estimate: Tensor, target: Tensor, lengths: Tensor | None = None) -> Tensor:
        """A scalar, for two ``(..., T)`` signals. With ``(...)`` integer ``lengths``, padding is left out."""
        if not torch.jit.is_scripting():
            quick = self._in_one_pass(estimate, target, lengths)
            if quick is not None:
                return quick
        return self._mean(estimate, target, lengths)

    def _mean(self, estimate: Tensor, target: Tensor, lengths: Tensor | None) -> Tensor:
        differences = self.differences(estimate, target, lengths)
        if lengths is None:
            return differences.mean() if differences.numel() else differences.sum()
        hop = self.cochleagram.hop_length
        frames = ((torch.as_tensor(lengths) + hop - 1) // hop).sum().clamp(min=1).to(differences.device)
        return (
            differences.sum(dtype=torch.promote_types(differences.dtype, torch.float32))
            / (frames * self.bank.n_filters)
        ).to(differences.dtype)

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
        checks.signal("audio", estimate)
        size = estimate.size(-1)
        sizes = torch.full(estimate.shape[:-1], size) if lengths is None else checked_lengths(lengths, estimate)
        x, y = as_rows(estimate, 1), as_rows(target, 1)
        if lengths is not None:
            x, y = (torch.where(torch.arange(size) < sizes.reshape(-1, 1), audio, 0.0) for audio in (x, y))
        counts, (root, factor) = layer.n_frames(sizes.long()).flatten(), _LAWS[layer.compression]
        found = distance(x, y, layer._recipe(), layer.framing(size), counts, root, layer.engine)  # noqa: SLF001
        if found is None:
            return None
        total = Known.apply(x, *found, lambda rows: self.differences(rows, y, sizes.flatten()).sum() / factor)
        return total * (factor / (max(int(counts.sum()), 1) * self.bank.n_filters))

    def differences(self, estimate: Tensor, target: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., C, frames)``, before the mean."""
        losses.check_pair(estimate, target)
        return torch.abs(self.cochleagram(estimate, lengths) - self.cochleagram(target, lengths))

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        """The first two releases saved the bank under both names."""
        for name in self.bank.state_dict() if "bank" in vars(self) else ():
            state_dict.pop(f"{prefix}bank.{name}", None)
