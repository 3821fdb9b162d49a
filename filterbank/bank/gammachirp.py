"""A gammatone whose carrier glides, which makes its response lopsided."""

from collections.abc import Iterable
from typing import Any, ClassVar

from torch import Tensor, nn

from ..core.filters import Filters
from .gammatone import KINDS, Gammatone
from .quantities import GAMMACHIRP, Leaf, Quantity, Values


class Gammachirp(Gammatone):
    """A bank of gammachirps (Irino and Patterson, 1997): the carrier is ``cos(2 pi f t + chirp ln t + phase)``.

    It takes the arguments of :class:`Gammatone`. The norms "peak" and "analytic" hold at ``peak_freq``.

    Args:
        chirp: Between -10 and 10: a number or one value per filter. A negative one steepens the upper skirt, as a loud
            sound does in the ear.

    >>> Gammachirp(16000, center_freq=1000, bandwidth=100, chirp=-2).peak_freq.round().item()
    950.0
    """

    quantities: ClassVar[dict[str, Quantity]] = {quantity.name: quantity for quantity in GAMMACHIRP}
    __jit_unused_properties__ = [*Gammatone.__jit_unused_properties__, "chirp", "peak_freq"]  # noqa: RUF012
    raw_chirp: nn.Parameter
    _maps: list[Leaf]  # TorchScript reads only the last class's annotations.

    def __init__(
        self,
        sample_rate: int,
        n_filters: int = 64,
        *,
        chirp: Values = 0.0,
        trainable: bool | str | Iterable[str] = ("gain", "order", "chirp"),
        **options: Any,
    ) -> None:
        self._own = {"chirp": chirp}
        super().__init__(sample_rate, n_filters, trainable=trainable, **options)

    @property
    def chirp(self) -> Tensor:
        """``(C,)`` chirps."""
        return self.value("chirp")

    @property
    def peak_freq(self) -> Tensor:
        """``(C,)`` frequencies in Hz at which the responses peak."""
        return self.center_freq + self.chirp * self.bandwidth / self.order

    def leaves(self) -> list[Tensor]:
        return [self.raw_center_freq, self.raw_bandwidth, self.raw_order, self.raw_gain, self.raw_phase, self.raw_chirp]

    def filters(self, values: dict[str, Tensor]) -> Filters:
        steady, chirp = self.steady(values), values["chirp"] * float(self.carrier)
        phase = steady.phase + chirp * self.period(values["center_freq"]).log()  # ln t = ln n + ln period
        return Filters(steady.amplitude, steady.order, steady.decay, steady.omega, phase, chirp)


KINDS.append(Gammachirp)
