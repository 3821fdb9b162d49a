"""A perceptual loss."""

from typing import Any

import torch
from torch import Tensor

from .. import losses
from ..bank import Gammatone, check_bank
from ..bank.state import Persistent
from .cochleagram import Cochleagram
from .detach import detached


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
        """With integer ``lengths`` of shape ``(...)``, it is the mean over the frames that the items give alone."""
        differences = self.differences(estimate, target, lengths)
        if lengths is None:
            return differences.mean() if differences.numel() else differences.sum()
        hop = self.cochleagram.hop_length
        frames = ((torch.as_tensor(lengths) + hop - 1) // hop).sum().clamp(min=1).to(differences.device)
        return (
            differences.sum(dtype=torch.promote_types(differences.dtype, torch.float32))
            / (frames * self.bank.n_filters)
        ).to(differences.dtype)

    def differences(self, estimate: Tensor, target: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``(..., C, frames)``, before the mean."""
        losses.check_pair(estimate, target)
        return torch.abs(self.cochleagram(estimate, lengths) - self.cochleagram(target, lengths))

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        """The first two releases saved the bank under both names."""
        for name in self.bank.state_dict() if "bank" in vars(self) else ():
            state_dict.pop(f"{prefix}bank.{name}", None)
