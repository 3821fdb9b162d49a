"""The bank: five bounded leaf parameters in, taps out."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from . import checks, kernels, limits, scales
from .engines import choose, modes, taps

QUANTITIES = ("center_freq", "bandwidth", "order", "gain", "phase")
NORMS = ("peak", "energy", "none")
ORDER_BOUNDS = (0.5, 16.0)
MIN_BANDWIDTH = 0.1
TAIL_SHARE = 1e-6

Values = float | Sequence[float] | np.ndarray | Tensor


class Gammatone(nn.Module):
    """A bank of gammatone filters whose five quantities can all be trained.

    ``h[n] = gain / Z * t^(order - 1) * exp(-2 pi bandwidth t) * cos(2 pi center_freq t + phase)``, with
    ``t = (n + 1) / sample_rate``. The bank only makes taps, anew at every call; layers apply them.

    Args:
        sample_rate: In Hz.
        n_filters: How many centres to space by ERB rate from ``f_min`` to ``f_max``, both included.
        f_min: Lowest centre, in Hz.
        f_max: Highest centre, in Hz. ``None`` is 0.95 of Nyquist.
        center_freq: Centres in Hz, between 0 and Nyquist, in place of the three arguments above.
        order: Any real number between 0.5 and 16. Like the next three, a number or one value per filter.
        bandwidth: In Hz, between 0.1 and the sample rate. ``None`` makes each filter one ERB wide.
        gain: Signed and linear.
        phase: In radians.
        carrier: ``False`` drops the cosine, leaving gamma envelopes.
        norm: ``"peak"`` is unit response at the centre (at 0 Hz without a carrier), ``"energy"`` is unit L2 norm,
            and ``"none"`` is ``Z = 1``.
        kernel_size: Taps per filter. ``None`` is twice the length at which no filter loses 1e-6 of its energy.
        samples_per_period: Gives each filter its own clock, ``t = (n + 1) / (samples_per_period * center_freq)``.
        trainable: Names of the quantities that get gradients. ``True`` is all five and ``False`` is none.

    >>> bank = Gammatone(16000, 3, f_min=100, f_max=4000, order=3.5, kernel_size=1024)
    >>> bank.center_freq.round()
    tensor([ 100.,  950., 4000.])
    >>> bank.kernels().shape
    torch.Size([3, 1024])
    """

    __jit_unused_properties__ = [*QUANTITIES, "trainable"]  # noqa: RUF012

    def __init__(
        self,
        sample_rate: int,
        n_filters: int = 64,
        *,
        f_min: float = 60.0,
        f_max: float | None = None,
        center_freq: Values | None = None,
        order: Values = 4.0,
        bandwidth: Values | None = None,
        gain: Values = 1.0,
        phase: Values = 0.0,
        carrier: bool = True,
        norm: str = "peak",
        kernel_size: int | None = None,
        samples_per_period: float | None = None,
        trainable: bool | str | Iterable[str] = ("gain", "order"),
    ) -> None:
        super().__init__()
        self.sample_rate = checks.whole("sample_rate", sample_rate)
        limits.enforce("sample_rate", self.sample_rate, limits.SAMPLE_RATE, "give it in Hz")
        checks.choice("norm", norm, NORMS)
        checks.choice("carrier", carrier, (True, False))
        self.norm = norm
        self.carrier = bool(carrier)
        self.samples_per_period = (
            None if samples_per_period is None else checks.number("samples_per_period", samples_per_period, 2)
        )
        self._detached = False

        nyquist = self.sample_rate / 2
        centres = _spaced(n_filters, f_min, f_max, nyquist) if center_freq is None else center_freq
        centres = _per_filter("center_freq", centres, None, (0, nyquist), " Hz (Nyquist)")
        self.n_filters = count = len(centres)
        orders = _per_filter("order", order, count, ORDER_BOUNDS)
        if bandwidth is None:
            bandwidth = scales.erb_bandwidth(centres, orders).clamp(1.01 * MIN_BANDWIDTH, 0.99 * self.sample_rate)
        widths = _per_filter("bandwidth", bandwidth, count, (MIN_BANDWIDTH, self.sample_rate), " Hz")

        # The maps stop a millionth short of each bound, so that a saturated value is still inside it in float32.
        top = float(scales.hz_to_erb_rate(centres.new_tensor(nyquist)))
        self._center_span = (1e-6 * top, (1 - 1e-6) * top)
        self._bandwidth_span = (math.log(MIN_BANDWIDTH) + 1e-6, math.log(self.sample_rate) - 1e-6)
        self._order_span = (math.log(ORDER_BOUNDS[0]) + 1e-6, math.log(ORDER_BOUNDS[1]) - 1e-6)
        self.raw_center_freq = _leaf(scales.unbound(scales.hz_to_erb_rate(centres), *self._center_span))
        self.raw_bandwidth = _leaf(scales.unbound(widths.log(), *self._bandwidth_span))
        self.raw_order = _leaf(scales.unbound(orders.log(), *self._order_span))
        self.raw_gain = _leaf(_per_filter("gain", gain, count))
        self.raw_phase = _leaf(_per_filter("phase", phase, count))
        self.register_buffer("stored_sample_rate", torch.tensor(self.sample_rate))

        self._sized_by_hand = kernel_size is not None
        if kernel_size is None:
            needed = kernels.needed_length(orders, 2 * math.pi * widths * self._period(centres), TAIL_SHARE)
            kernel_size = 32 * math.ceil((2 * float(needed.max()) + 2) / 32)
        self.kernel_size = _checked_size(kernel_size, count)
        self.register_buffer("stored_form", torch.tensor(self._form()))

        if isinstance(trainable, bool):
            trainable = QUANTITIES if trainable else ()
        names = [trainable] if isinstance(trainable, str) else list(trainable)
        self.freeze()
        if names:
            self.unfreeze(*names)

    @property
    def center_freq(self) -> Tensor:
        """``(C,)`` centre frequencies in Hz."""
        return self._physical()[0].to(self.raw_gain.dtype)

    @property
    def bandwidth(self) -> Tensor:
        """``(C,)`` decay rates in Hz, as in the formula."""
        return self._physical()[1].to(self.raw_gain.dtype)

    @property
    def order(self) -> Tensor:
        """``(C,)`` orders."""
        return self._physical()[2].to(self.raw_gain.dtype)

    @property
    def gain(self) -> Tensor:
        """``(C,)`` signed linear gains."""
        return self._physical()[3].to(self.raw_gain.dtype, copy=True)

    @property
    def phase(self) -> Tensor:
        """``(C,)`` carrier phases in radians."""
        return self._physical()[4].to(self.raw_gain.dtype, copy=True)

    @property
    def trainable(self) -> tuple[str, ...]:
        """The names of the quantities that now get gradients."""
        return tuple(name for name in QUANTITIES if self._raw(name).requires_grad and not self._detached)

    @torch.jit.unused
    def forward(self, x: Tensor) -> Tensor:
        raise TypeError(
            "a bank only makes taps; apply it with a layer, as in Cochleagram(bank)(x) or Analysis(bank)(x)"
        )

    def kernels(self, analytic: bool = False) -> Tensor:
        """``(C, K)`` taps, rebuilt at each call. The analytic form has ``exp(i ...)`` in place of the cosine."""
        dtype = self.raw_gain.dtype
        if not analytic:
            return self._taps(dtype, False)
        parts = self._taps(torch.promote_types(dtype, torch.float32), True)
        return torch.complex(parts[: self.n_filters], parts[self.n_filters :])

    def truncation(self) -> Tensor:
        """``(C,)`` share of each filter's energy that now falls past the last tap."""
        with torch.no_grad():
            _, order, decay, omega, phase, _ = self._per_sample()
            lost = kernels.lost_energy(order.cpu(), decay.cpu(), omega.cpu(), phase.cpu(), self.kernel_size)
        return lost.to(self.raw_gain.device, torch.promote_types(self.raw_gain.dtype, torch.float32))

    def freeze(self, *names: str) -> Self:
        """Stop training the named quantities, or all five. Their gradients are dropped, so no optimiser moves them."""
        for leaf in [self._raw(name) for name in names or QUANTITIES]:
            leaf.requires_grad_(False)
            leaf.grad = None
        return self

    def unfreeze(self, *names: str) -> Self:
        """Train the named quantities, or all five."""
        for leaf in [self._raw(name) for name in names or QUANTITIES]:
            leaf.requires_grad_(True)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bank as versioned JSON in physical units, atomically."""
        from .io.banks import save_bank

        save_bank(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Gammatone":
        """Read a bank that :meth:`save` wrote."""
        from .io.banks import load_bank

        return load_bank(path)

    def extra_repr(self) -> str:
        text = f"{self.n_filters} filters at {self.sample_rate} Hz"
        if not self.raw_gain.is_meta:
            centres, _, orders, _, _ = (values.tolist() for values in self._physical())
            text += f", centres {min(centres):.5g} to {max(centres):.5g} Hz"
            text += f", orders {min(orders):.3g} to {max(orders):.3g}"
        return f"{text}, {self.kernel_size} taps, norm={self.norm!r}, trainable={self.trainable}"

    def _repr_html_(self) -> str | None:
        """A picture and a table, for Jupyter."""
        from .report import bank_html

        return None if self.raw_gain.is_meta else bank_html(self)

    def _settings(self) -> dict[str, Any]:
        """Plain keyword arguments that build this bank as it is now."""
        return {
            "sample_rate": self.sample_rate,
            "kernel_size": self.kernel_size,
            "carrier": self.carrier,
            "norm": self.norm,
            "samples_per_period": self.samples_per_period,
            "trainable": list(self.trainable),
            **{name: values.tolist() for name, values in zip(QUANTITIES, self._physical(), strict=True)},
        }

    def _raw(self, name: str) -> nn.Parameter:
        checks.choice("a quantity's name", name, QUANTITIES)
        return getattr(self, f"raw_{name}")

    def _wide(self, leaf: Tensor) -> Tensor:
        """A leaf in the widest type its device has: a float32 carrier would drift in phase over a long kernel."""
        if self._detached:
            leaf = leaf.detach()
        return leaf.to(torch.float32 if leaf.device.type == "mps" else torch.float64)

    def _physical(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The five quantities, in the order of ``QUANTITIES``."""
        rate = scales.bound(self._wide(self.raw_center_freq), self._center_span[0], self._center_span[1])
        width = scales.bound(self._wide(self.raw_bandwidth), self._bandwidth_span[0], self._bandwidth_span[1])
        order = scales.bound(self._wide(self.raw_order), self._order_span[0], self._order_span[1])
        gain, phase = self._wide(self.raw_gain), self._wide(self.raw_phase)
        return scales.erb_rate_to_hz(rate), width.exp(), order.exp(), gain, phase

    def _period(self, centres: Tensor) -> Tensor:
        """Seconds between each filter's taps."""
        samples = self.samples_per_period
        if samples is None:
            return torch.full_like(centres, 1 / self.sample_rate)
        return 1 / (samples * centres)

    def _per_sample(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Gain, order, decay, omega, phase and sample period, as :mod:`filterbank.kernels` takes them."""
        centres, widths, order, gain, phase = self._physical()
        period = self._period(centres)
        radians = 2 * math.pi * period
        if self.carrier:
            return gain, order, widths * radians, centres * radians, phase, period
        # Multiplying by zero keeps both leaves in the graph, which DDP requires of every trainable parameter.
        return gain, order, widths * radians, centres * 0.0, phase * 0.0, period

    def _taps(self, dtype: torch.dtype, analytic: bool) -> Tensor:
        """Real taps; if ``analytic``, the imaginary parts follow as ``C`` more rows."""
        gain, order, decay, omega, phase, period = self._per_sample()
        return kernels.taps(gain, order, decay, omega, phase, period, self.kernel_size, self.norm, analytic).to(dtype)

    def _table(self, engine: str) -> Tensor:
        """The filters as :mod:`filterbank.engines.taps` describes them."""
        return taps.table(*self._per_sample(), self.kernel_size, self.norm, choose.fused(engine, self.raw_gain))

    def _filters(self, dtype: torch.dtype, analytic: bool, engine: str) -> Tensor:
        """Real or complex taps for an engine. The conv1d engines, being references, get them from plain torch."""
        fused = choose.fused(engine, self.raw_gain)
        if not fused or modes.transformed():
            parts = self._taps(dtype, analytic).unflatten(0, (-1, self.n_filters))
        else:
            parts = taps.taps_op(self._table(engine), self.kernel_size, analytic, dtype, fused)
        return torch.complex(parts[0], parts[1]) if analytic else parts.squeeze(0)

    def _form(self) -> list[int]:
        """The settings that shape the taps besides the leaves, as integers, which no cast of the module changes."""
        clock = round(1000 * min(self.samples_per_period or 0, 1e12))
        return [NORMS.index(self.norm), int(self.carrier), clock, self.kernel_size]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        stored = state_dict.get(prefix + "stored_sample_rate")
        if stored is not None and not stored.is_meta and int(stored) != self.sample_rate:
            raise ValueError(
                f"the state dict was saved at {int(stored)} Hz, but this bank runs at {self.sample_rate} Hz; "
                f"build it with sample_rate={int(stored)}"
            )
        form = state_dict.get(prefix + "stored_form")
        if form is not None and not form.is_meta:
            norm, carrier, clock, size = form.tolist()
            if [norm, carrier, clock] != self._form()[:3]:
                raise ValueError(
                    f"the state dict was saved from a bank with norm={NORMS[norm]!r}, carrier={bool(carrier)} and "
                    f"samples_per_period={clock / 1000 or None}; build this one with the same three"
                )
            if not self._sized_by_hand:  # The automatic size was for starting values that are now being replaced.
                self.kernel_size = _checked_size(size, self.n_filters)
            state_dict[prefix + "stored_form"] = form.new_tensor(self._form())  # torch passes a copy of the dict.
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def check_bank(bank: Any) -> Gammatone:
    """Return ``bank`` if it is one."""
    if not isinstance(bank, Gammatone):
        raise TypeError(f"bank must be a filterbank.Gammatone, got {type(bank).__name__}")
    return bank


def _checked_size(kernel_size: int, n_filters: int) -> int:
    size, cure = checks.whole("kernel_size", kernel_size), "use fewer or wider filters, or a smaller kernel_size"
    limits.enforce("kernel_size", size, limits.TAPS, cure)
    limits.enforce("n_filters x kernel_size", n_filters * size, limits.BANK_TAPS, cure)
    return size


def _leaf(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.to(torch.get_default_device(), torch.get_default_dtype(), copy=True))


def _spaced(n_filters: int, f_min: float, f_max: float | None, nyquist: float) -> Tensor:
    count = checks.whole("n_filters", n_filters)
    limits.enforce("n_filters", count, limits.FILTERS, "use fewer filters")
    low = checks.number("f_min", f_min, 0)
    high = 0.95 * nyquist if f_max is None else checks.number("f_max", f_max, 0)
    if high >= nyquist:
        raise ValueError(f"f_max must be below Nyquist, {nyquist:g} Hz, got {high:g}")
    if low > high or (low == high and count > 1):
        raise ValueError(f"f_min must be below f_max, {high:g} Hz, got {low:g}")
    return scales.erb_space(low, high, count)


def _per_filter(
    name: str, given: Values, count: int | None, bounds: tuple[float, float] = (-1e38, 1e38), unit: str = ""
) -> Tensor:
    """One float64 value per filter, each strictly inside ``bounds``."""
    try:
        values = np.atleast_1d(np.array(given.tolist() if isinstance(given, Tensor) else given, dtype=np.float64))
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} must be a number or one number per filter, got {given!r:.60}") from None
    if values.ndim > 1 or values.size == 0 or (count is not None and len(values) not in (1, count)):
        wanted = "one value per filter" if count is None else f"{count} values, one per filter"
        raise ValueError(f"{name} must be a number or {wanted}, got shape {list(values.shape)}")
    limits.enforce("the number of filters", len(values), limits.FILTERS, "use fewer filters")
    outside = np.flatnonzero(~((values > bounds[0]) & (values < bounds[1])))
    if len(outside):
        where = f" for filter {outside[0]}" if len(values) > 1 else ""
        raise ValueError(
            f"{name} must be above {bounds[0]:g} and below {bounds[1]:g}{unit}, got {values[outside[0]]:g}{where}"
        )
    return torch.from_numpy(values).expand(count or len(values))
