"""What the filtering layers share: a bank, an engine, the mask buffer and the rule for dtypes."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..backends import choice
from ..bank import Gammatone, check_bank
from ..core import limits


class BankLayer(nn.Module):
    """A layer that applies a bank. Results have the promoted dtype of input and bank, computed in float32 or better."""

    mask: Tensor

    def __init__(self, bank: Gammatone, engine: str, engines: Mapping[str, choice.Engine]) -> None:
        super().__init__()
        self.bank = check_bank(bank)
        choice.find(engines, engine)
        choice.check_installed(engine)
        self.engine = engine
        size = bank.n_filters if engine == "masked" else 0
        limits.enforce(
            "the masked engine's weight (filters x filters x taps)",
            size * size * bank.kernel_size,
            limits.MASKED_WEIGHT,
            'use engine="auto", which gives the same result',
        )
        mask = torch.eye(size, dtype=bank.dtype, device=bank.device)
        self.register_buffer("mask", mask, persistent=False)

    def extra_repr(self) -> str:
        return f"engine={self.engine!r}"

    def _result_dtype(self, x: Tensor) -> torch.dtype:
        return torch.promote_types(x.dtype, self.bank.dtype)

    def _working(self, x: Tensor) -> Tensor:
        """``x`` in the dtype to compute in."""
        device = self.bank.device
        if x.device != device:
            raise ValueError(f"the input is on {x.device} but the bank is on {device}; move one of them with .to()")
        return x.to(torch.promote_types(self._result_dtype(x), torch.float32))


def as_rows(x: Tensor, kept: int) -> Tensor:
    """Fold all but the last ``kept`` axes into one batch axis."""
    return x.unsqueeze(0) if x.dim() == kept else x.flatten(0, -kept - 1)


def from_rows(rows: Tensor, like: Tensor, kept: int) -> Tensor:
    """Give ``rows`` the leading axes that :func:`as_rows` folded."""
    return rows.reshape(list(like.shape[: like.dim() - kept]) + list(rows.shape[1:]))
