"""The scores as ``torchmetrics`` metrics, so that ``self.log`` and several devices work."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from ..core import audiograms
from ..layers.auditory_loss import AuditoryLoss
from . import haaqi, haspi, hasqi
from .pairs import Inaudible


class _Mean(Metric):
    """The mean over items. Those that could not be scored are left out, and counted in ``skipped``."""

    is_differentiable, full_state_update = True, False
    total: Tensor
    count: Tensor
    skipped: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.zeros((), dtype=torch.float32), "sum")
        for name in ("count", "skipped"):
            self.add_state(name, torch.tensor(0), "sum")

    def add(self, scores: Tensor) -> None:
        missing = scores.isnan().sum()
        self.total = self.total + scores.nansum().float()
        self.count, self.skipped = self.count + scores.numel() - missing, self.skipped + missing

    def compute(self) -> Tensor:
        """The mean so far, which is NaN if no item has been scored."""
        return self.total / self.count


class _Index(_Mean):
    higher_is_better = True
    index: Callable[..., Tensor]

    def __init__(self, sample_rate: int, audiogram: audiograms.Given = None, *, level: float, **options: Any) -> None:
        own = {name: options.pop(name) for name in ("noise", "equalize") if name in options}
        super().__init__(**options)
        self.sample_rate, self.audiogram = sample_rate, audiograms.checked(audiogram).plain()
        self.options = own | {"level": audiograms.checked_level(level)}

    def update(
        self, estimate: Tensor, target: Tensor, lengths: Tensor | None = None, audiogram: audiograms.Given = None
    ) -> None:
        """Score a batch of ``(..., T)`` audio. An ``audiogram`` here takes the place of the metric's own."""
        hearing = self.audiogram if audiogram is None else audiogram
        try:
            self.add(self.index(estimate, target, self.sample_rate, hearing, lengths=lengths, **self.options))
        except Inaudible:  # One such batch is no reason to stop an epoch.
            shape = audiograms.leading_shape(target.shape, audiograms.checked(hearing).losses.shape)
            self.add(target.new_full(shape, torch.nan))

    def compute(self) -> Tensor:
        """The mean so far. If no item could be scored, that is an error, except in a call on one batch."""
        if self.skipped and not self.count and not self._in_a_call:
            raise Inaudible(
                f"none of the {int(self.skipped)} targets has enough that is audible at "
                f"level={self.options['level']:g}; level is the dB SPL of a signal whose RMS is 1"
            )
        return super().compute()

    _in_a_call = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._in_a_call = True
        try:
            return super().forward(*args, **kwargs)
        finally:
            self._in_a_call = False


class HASPI(_Index):
    """The mean of :func:`haspi`, whose arguments it takes. ``skipped`` counts the items that could not be scored."""

    index = staticmethod(haspi)


class HASQI(_Index):
    """The mean of :func:`hasqi`, whose arguments it takes. ``skipped`` counts the items that could not be scored."""

    index = staticmethod(hasqi)


class HAAQI(_Index):
    """The mean of :func:`haaqi`, whose arguments it takes. ``skipped`` counts the items that could not be scored."""

    index = staticmethod(haaqi)


class AuditoryDistance(_Mean):
    """The mean of :class:`~filterbank.AuditoryLoss` over items. Lower is better."""

    higher_is_better = False

    def __init__(self, sample_rate: int, **options: Any) -> None:
        super().__init__(**options)
        self.distance = AuditoryLoss(sample_rate, reduction="none")

    def update(self, estimate: Tensor, target: Tensor, lengths: Tensor | None = None) -> None:
        """Score a batch of ``(..., T)`` audio. NaN in it makes the mean NaN."""
        distances = self.distance(estimate, target, lengths)
        self.total, self.count = self.total + distances.sum().float(), self.count + distances.numel()
