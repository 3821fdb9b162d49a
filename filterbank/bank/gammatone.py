"""The module that holds a bank's leaves."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ..backends import modes
from ..core import checks, documents, gammatone, limits, scales
from ..core.files import PathLike
from ..core.filters import Filters, Recipe, mapped
from ..ops import taps
from ..ops.bounded import start, value_at
from . import file, layout, length, views
from .quantities import GAMMATONE, MIN_BANDWIDTH, QUANTITIES, Leaf, Quantity, Values
from .state import drifted
from .trained import Trained

NORMS = ("peak", "energy", "none", "analytic")  # State dicts hold the index.
_CARRIER, _HAS_START, _FIXED_LENGTH, _EVEN_FRAMES = 1, 2, 4, 8  # And the sum of those of these that hold.
# Each subclass with a file format adds itself. __subclasses__() would also list the proxies that torch.export makes.
KINDS: list[type["Gammatone"]] = []


class Gammatone(Trained):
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
        bandwidth: The envelope's rate of decay in Hz, between 0.1 and the sample rate. ``None`` makes each filter as
            wide as the ear's, one ERB.
        gain: Signed and linear.
        phase: In radians.
        carrier: ``False`` drops the cosine, leaving gamma envelopes.
        norm: ``"peak"`` is unit response at the centre (at 0 Hz without a carrier), ``"energy"`` is unit L2 norm,
            ``"analytic"`` makes a sine of amplitude ``A`` at a centre read ``A^2`` in a cochleagram, and ``"none"`` is
            ``Z = 1``.
        kernel_size: Taps per filter. ``None`` is twice the length at which no filter loses 1e-6 of its energy, and
            grows if the filters come to ring longer. A number stays as it is.
        samples_per_period: Draw every filter with this many taps to a period of its centre, whatever the sample rate:
            ``t = (n + 1) / (samples_per_period * center_freq)``. Filters then do not peak at their centres when they
            are applied to audio, so leave it out unless your model is defined that way.
        trainable: Names of the quantities that get gradients. ``True`` is all five and ``False`` is none.

    >>> bank = Gammatone(16000, 3, f_min=100, f_max=4000, order=3.5, kernel_size=1024)
    >>> bank.center_freq.round()
    tensor([ 100.,  950., 4000.])
    >>> bank.kernels().shape
    torch.Size([3, 1024])
    """

    quantities: ClassVar[dict[str, Quantity]] = {quantity.name: quantity for quantity in GAMMATONE}
    __jit_unused_properties__ = [*QUANTITIES, "group_delay", "trainable", "kernel_size"]  # noqa: RUF012
    raw_center_freq: nn.Parameter
    raw_bandwidth: nn.Parameter
    raw_order: nn.Parameter
    raw_gain: nn.Parameter
    raw_phase: nn.Parameter
    _maps: list[Leaf]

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
        self.sample_rate = checks.rate(sample_rate)
        checks.choice("norm", norm, NORMS)
        self.norm = norm
        # See `taps.evened`. It is false in a bank stored before 0.2, whose models learned without it. Views share it.
        self.even_frames = [True]
        self.carrier = checks.flag("carrier", carrier)
        self.samples_per_period = (
            None if samples_per_period is None else checks.number("samples_per_period", samples_per_period, 2)
        )

        if center_freq is None:
            center_freq = layout.spaced(n_filters, f_min, f_max, self.sample_rate / 2)
        centres = self.quantities["center_freq"].checked(center_freq, None, self.sample_rate)
        self.n_filters = len(centres)
        orders = self._checked("order", order)
        if bandwidth is None:
            bandwidth = scales.erb_bandwidth(centres, orders).clamp(1.01 * MIN_BANDWIDTH, 0.99 * self.sample_rate)
        widths = self._checked("bandwidth", bandwidth)
        given: dict[str, Values] = {
            "center_freq": centres,
            "bandwidth": widths,
            "order": orders,
            "gain": gain,
            "phase": phase,
            **vars(self).pop("_own", {}),  # A subclass leaves the values of its own quantities there.
        }
        maps = [quantity.leaf(self.sample_rate) for quantity in self.quantities.values()]
        self.add_leaves(maps, {name: self._checked(name, given[name]) for name in self.quantities})
        size = length.ample(orders, 2 * math.pi * widths * self.period(centres)) if kernel_size is None else kernel_size
        self.length = length.new(length.checked(size, self.n_filters), kernel_size is None)
        self.add_buffers()

        if isinstance(trainable, bool):
            trainable = list(self.quantities) if trainable else ()
        names = [trainable] if isinstance(trainable, str) else list(trainable)
        self.freeze()
        if names:
            self.unfreeze(*names)

    @classmethod
    def tiled(
        cls,
        sample_rate: int,
        n_filters: int,
        scale: str = "erb",
        *,
        f_min: float = 0.0,
        f_max: float | None = None,
        **options: Any,
    ) -> Self:
        """A bank whose filters share a range out evenly, as a mel bank's triangles do.

        ``n_filters + 2`` points lie at equal steps of ``scale``. The inner ones are the centres, and each filter's
        equivalent rectangular bandwidth is half the distance between its neighbours.

        Args:
            sample_rate: In Hz.
            n_filters: How many.
            scale: ``"erb"``, ``"mel"``, ``"bark"``, ``"log"`` or ``"linear"``.
            f_min: The first point, in Hz. ``"log"`` needs it above 0.
            f_max: The last point; ``None`` is Nyquist.
            options: The bank's other arguments. ``norm`` is ``"analytic"`` unless given.

        >>> Gammatone.tiled(8000, 3, "linear").center_freq.round().tolist()
        [1000.0, 2000.0, 3000.0]
        """
        if "center_freq" in options:
            raise ValueError("a tiling sets the centres; leave out center_freq")
        centres, widths = layout.tiling(n_filters, scale, f_min, f_max, checks.rate(sample_rate) / 2)
        if options.get("bandwidth") is None:
            orders = cls.quantities["order"].checked(options.get("order", 4.0), len(centres), sample_rate)
            options["bandwidth"] = scales.bandwidth_of(widths, orders).clamp(1.01 * MIN_BANDWIDTH, 0.99 * sample_rate)
        options.setdefault("norm", "analytic")
        return cls(sample_rate, center_freq=centres, **options)

    @property
    def kernel_size(self) -> int:
        """Taps per filter. Set it to a number to fix it, or to ``None`` to have it follow the filters."""
        if self.length.automatic and modes.eager() and self._is_whole():
            with torch.no_grad():
                return self.recipe().size
        return self.length.size

    @kernel_size.setter
    def kernel_size(self, size: int | None) -> None:
        if size is not None:
            self.length.size = length.checked(size, self.n_filters)
        self.length.automatic = size is None
        self._fit_length()
        self._start["stored_form"] = self.stored()["stored_form"]

    @property
    def center_freq(self) -> Tensor:
        """``(C,)`` centre frequencies in Hz."""
        return self.value("center_freq")

    @property
    def bandwidth(self) -> Tensor:
        """``(C,)`` decay rates in Hz, as in the formula."""
        return self.value("bandwidth")

    @property
    def order(self) -> Tensor:
        """``(C,)`` orders."""
        return self.value("order")

    @property
    def gain(self) -> Tensor:
        """``(C,)`` signed linear gains."""
        return self.value("gain")

    @property
    def phase(self) -> Tensor:
        """``(C,)`` carrier phases in radians."""
        return self.value("phase")

    @property
    def group_delay(self) -> Tensor:
        """``(C,)`` group delays at the centres, in seconds."""
        filters = self.recipe().filters
        return (filters.order / filters.decay / self.sample_rate).to(torch.promote_types(self.dtype, torch.float32))

    @property
    def trainable(self) -> tuple[str, ...]:
        """The names of the quantities that now get gradients."""
        return tuple(name for name in self.quantities if self.leaf(name).requires_grad and not self.is_detached)

    @property
    def dtype(self) -> torch.dtype:
        """That of the leaves."""
        return self.raw_gain.dtype

    @property
    def device(self) -> torch.device:
        """That of the leaves."""
        return self.raw_gain.device

    @torch.jit.unused
    def forward(self, x: Tensor | None = None) -> dict[str, Tensor]:
        """The physical values. A library that shards or offloads parameters brings them back for this call."""
        if x is not None:
            raise TypeError(
                "a bank only makes taps; apply it with a layer, as in Cochleagram(bank)(x) or Analysis(bank)(x)"
            )
        return self.physical()

    def kernels(self, analytic: bool = False) -> Tensor:
        """``(C, K)`` taps, rebuilt at each call. The analytic form has ``exp(i ...)`` in place of the cosine."""
        dtype = torch.promote_types(self.dtype, torch.float32) if analytic else self.dtype
        return taps.taps(self.recipe(), dtype, analytic, "reference")

    def truncation(self) -> Tensor:
        """``(C,)`` share of each filter's energy that now falls past the last tap."""
        with torch.no_grad():
            recipe = self.recipe()
            lost = gammatone.lost_energy(mapped(recipe.filters, Tensor.cpu), recipe.size)
        return lost.to(self.device, torch.promote_types(self.dtype, torch.float32))

    def freeze(self, *names: str) -> Self:
        """Stop training the named quantities, or all. Their gradients are dropped, so no optimiser moves them."""
        for leaf in [self.leaf(name) for name in names or self.quantities]:
            leaf.requires_grad_(False)
            leaf.grad = None
        return self

    def unfreeze(self, *names: str) -> Self:
        """Train the named quantities, or all."""
        for leaf in [self.leaf(name) for name in names or self.quantities]:
            leaf.requires_grad_(True)
        return self

    def save(self, path: PathLike) -> None:
        """Write the bank as versioned JSON in physical units, atomically."""
        self.check_rebuildable(Gammatone)
        file.write_settings(self.arguments(), path)

    @staticmethod
    def load(path: PathLike) -> "Gammatone":
        """Read a bank that :meth:`save` wrote. It is of the kind that was saved."""
        return Gammatone.from_document(documents.read(path), path)

    def extra_repr(self) -> str:
        text = f"{self.n_filters} filters at {self.sample_rate} Hz"
        if self._is_whole():
            centres, orders = (self.physical()[name].tolist() for name in ("center_freq", "order"))
            text += f", centres {min(centres):.5g} to {max(centres):.5g} Hz"
            text += f", orders {min(orders):.3g} to {max(orders):.3g}"
        return f"{text}, {self.kernel_size} taps, norm={self.norm!r}, trainable={self.trainable}"

    # The methods from here to the private ones are for the rest of this package. They are not public.

    @staticmethod
    def from_document(fields: Any, path: PathLike) -> "Gammatone":
        settings = file.settings_in(fields, path)
        try:
            return Gammatone.from_arguments(settings)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"{path}: {error}") from None

    @staticmethod
    def from_arguments(settings: dict[str, Any]) -> "Gammatone":
        """The bank of whichever kind has the quantities that :meth:`arguments` lists.

        Settings from before version 0.2 do not say whether the length is automatic. It is, unless it cuts the filters.
        """
        given = {name: value for name, value in settings.items() if name not in file.ADDED}
        bank = next((kind for kind in KINDS if set(kind.quantities) <= set(given)), Gammatone)(**given)
        automatic = settings[file.AUTOMATIC] if file.AUTOMATIC in settings else not bank.is_cut()
        bank.length.automatic |= checks.flag(file.AUTOMATIC, automatic)
        bank.even_frames[0] = checks.flag("even_frames", settings.get("even_frames", False))
        bank.add_buffers()
        return bank

    def arguments(self) -> dict[str, Any]:
        """The plain values from which :meth:`from_arguments` builds this bank as it is now."""
        values = self.physical()
        if self.length.automatic:  # with a wait, so that they are never a step behind
            length.grow(self.length, *self._shape(values))
        return {
            "sample_rate": self.sample_rate,
            "kernel_size": self.length.size,
            file.AUTOMATIC: self.length.automatic,
            "even_frames": self.even_frames[0],
            "carrier": self.carrier,
            "norm": self.norm,
            "samples_per_period": self.samples_per_period,
            "trainable": list(self.trainable),
            **{name: row.tolist() for name, row in values.items()},
        }

    def keywords_for_fitting(self) -> dict[str, Any]:
        """The constructor's arguments for these filters, with an automatic length unless the length cuts them short."""
        settings = {name: value for name, value in self.arguments().items() if name not in file.ADDED}
        return settings if self.is_cut() else settings | {"kernel_size": None}

    def is_cut(self) -> bool:
        """Is some filter longer than the kernel?"""
        return self._is_whole() and gammatone.outgrown(*self._shape(self.physical()), self.length.size)

    def leaves(self) -> list[Tensor]:
        return [self.raw_center_freq, self.raw_bandwidth, self.raw_order, self.raw_gain, self.raw_phase]

    def period(self, centres: Tensor) -> Tensor:
        """Seconds between each filter's taps."""
        samples = self.samples_per_period
        if samples is None:
            return torch.full_like(centres, 1 / self.sample_rate)
        return 1 / (samples * centres)

    def recipe(self, may_be_open: bool = False) -> Recipe:
        """The filters in samples, as the operations take them. Every use of the bank passes here, and may lengthen it.

        Args:
            may_be_open: Whether the caller can do without knowing the length while it is compiled.
        """
        filters = self.filters(self.physical() if torch.jit.is_scripting() else self._fetched())
        if self.length.automatic and len(self.length.ends) == 0:
            if not torch.jit.is_scripting():
                return self._watched(filters, may_be_open)
            length.grow(self.length, filters.order.detach().cpu(), filters.decay.detach().cpu())
        return self.sized(filters, self.length.size)

    def sized(self, filters: Filters, size: int) -> Recipe:
        ends = self.length.ends
        return Recipe(filters, size, self.norm, ends if len(ends) > 0 else [size] * self.n_filters, None)

    @torch.jit.unused
    def _fetched(self) -> dict[str, Tensor]:
        is_away = self.raw_gain.is_meta or hasattr(self, "unshard")  # offloaded, or in FSDP's shards
        return self() if is_away else self.physical()

    @torch.jit.unused
    def _watched(self, filters: Filters, may_be_open: bool) -> Recipe:
        if modes.portable():
            return self.sized(filters, self.length.size)
        self.heed_buffers()
        order, decay = filters.order.detach(), filters.decay.detach()
        if modes.eager():
            length.watch(self.length, order, decay)
            return self.sized(filters, self.length.size)
        if not torch.compiler.is_compiling():
            if type(order) is Tensor:  # and not a fake one, which has no values
                length.watched(order, decay, self.length.token)
            return self.sized(filters, self.length.size)
        found, one = length.watched(order, decay, self.length.token)
        if may_be_open and not modes.transformed():
            return Recipe(filters, 0, self.norm, [], found)
        # The graph is built for this size, and is built again after the call that finds it too short.
        return self.sized(filters._replace(amplitude=filters.amplitude * one), self.length.size)

    def filters(self, values: dict[str, Tensor]) -> Filters:
        """The filters that have these physical values."""
        return self.steady(values)

    def steady(self, values: dict[str, Tensor]) -> Filters:
        """Those without a chirp. It is a method of its own since TorchScript has no ``super``."""
        period = self.period(values["center_freq"])
        radians = 2 * math.pi * period
        amplitude, order, decay = values["gain"], values["order"], values["bandwidth"] * radians
        true_decay = decay
        if self.samples_per_period is not None:  # Taps may then be so far apart that all of them would underflow.
            decay = decay.clamp(max=60.0)
        if self.norm == "none":
            amplitude = amplitude * (gammatone.log_unnormalised(order, decay, period) - (true_decay - decay)).exp()
        if self.carrier:
            omega, phase = values["center_freq"] * radians, values["phase"]
        else:  # Multiplying by zero keeps both leaves in the graph, which DDP requires of every trainable parameter.
            omega, phase = values["center_freq"] * 0.0, values["phase"] * 0.0
        return Filters(amplitude, order, decay, omega, phase, None)

    def fix(self) -> None:
        """Promise that the filters will not change again, so that a recorded graph can leave out their ended tails."""
        recipe = self.recipe()
        self.length.ends = gammatone.ends(recipe.filters, recipe.size)

    def assign(self, values: dict[str, Tensor]) -> None:
        super().assign(values)
        self._fit_length()

    def restart(self, values: dict[str, Tensor]) -> None:
        super().restart(values)
        self._fit_length()

    def stored(self) -> dict[str, Any]:
        clock = round(1000 * min(self.samples_per_period or 0, 1e12))
        flags = _CARRIER * self.carrier + _HAS_START + _FIXED_LENGTH * (not self.length.automatic)
        flags += _EVEN_FRAMES * self.even_frames[0]
        form = [NORMS.index(self.norm), flags, clock, self.length.size]
        return {"stored_sample_rate": self.sample_rate, "stored_form": form}

    def is_absolute(self, state_dict: dict[str, Any], prefix: str) -> bool | None:
        if (form := state_dict.get(prefix + "stored_form")) is not None and not form.is_meta:
            return not round(float(form[1])) & _HAS_START
        return (
            True if prefix + "stored_sample_rate" in state_dict and prefix + "stored_start" not in state_dict else None
        )

    def upgraded(self, stored: dict[str, Any], table: Tensor) -> dict[str, Any]:
        """A length that had come to cut the filters short stays, as the rest of the model was trained on those."""
        norm, flags, clock, size = stored.get("stored_form", self.stored()["stored_form"])
        rows = zip(self._maps, start.decoded(table, torch.float64)[0], strict=True)
        cut = gammatone.outgrown(*self._shape({leaf.name: value_at(row, leaf) for leaf, row in rows}), size)
        return stored | {"stored_form": [norm, flags & ~_EVEN_FRAMES | _HAS_START | _FIXED_LENGTH * cut, clock, size]}

    def restore(self, stored: dict[str, Any]) -> None:
        rate, own = stored.get("stored_sample_rate", self.sample_rate), self.stored()["stored_form"]
        if not 0 < rate <= limits.SAMPLE_RATE:
            raise ValueError(
                "the bank was given uninitialised memory, as when a checkpoint lacks a bank that several layers share; "
                "add those layers after loading, or call reset_parameters() on them before saving"
            )
        if not drifted(rate, self.sample_rate, 0.002):
            raise ValueError(
                f"the state dict was saved at {rate} Hz, but this bank runs at {self.sample_rate} Hz; "
                f"build it with sample_rate={rate}"
            )
        norm, flags, clock, size = stored.get("stored_form", own)
        if (norm, carrier := bool(flags & _CARRIER)) != (own[0], self.carrier) or not drifted(clock, own[2], 0.002):
            raise ValueError(
                f"the state dict was saved from a bank with norm={NORMS[norm]!r}, carrier={carrier} and "
                f"samples_per_period={clock / 1000 or None}; build this one with the same three"
            )
        self.even_frames[0] = bool(flags & _EVEN_FRAMES)
        # An automatic size was for starting values that are now being replaced.
        if "stored_form" in stored and not self._start["stored_form"][1] & _FIXED_LENGTH:
            self.length.automatic = not flags & _FIXED_LENGTH
            if not (size % 32 and drifted(size, self.length.size, 0.01)):
                self.length.size = length.checked(size, self.n_filters)
        length.forget(self.length)

    def _repr_html_(self) -> str | None:
        """A picture and a table, for Jupyter."""
        return views.html(self) if self._is_whole() else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_detached" in state:  # Pickled by the first release.
            state |= {"is_detached": state.pop("_detached"), "sized_by_hand": state.pop("_sized_by_hand")}
            state["_maps"] = [quantity.leaf(state["sample_rate"]) for quantity in self.quantities.values()]
            state["_size"] = [state.pop("kernel_size")]
        if "_size" in state:  # Or by the second. Views share that list, so it is left holding what they now share.
            shared, _ = state.pop("_size"), state.pop("fits_kernel", None)
            shared.append(length.new(shared[0], not state.pop("sized_by_hand")))
            state["length"] = shared[1]
        if "policy" in (old := vars(state["length"])):  # Or by the third, whose views share that object.
            state["length"] = old.setdefault("successor", length.new(old["size"], old["policy"] == "automatic"))
            state["_start"]["stored_form"][1] |= _HAS_START | _FIXED_LENGTH * (old["policy"] != "automatic")
        super().__setstate__({"even_frames": [False]} | state)

    def _checked(self, name: str, given: Values) -> Tensor:
        return self.quantities[name].checked(given, self.n_filters, self.sample_rate)

    def _is_whole(self) -> bool:
        """Has it values here? It has none on the meta device, and only some while FSDP has it in shards."""
        leaves = [getattr(self, f"raw_{name}", None) for name in self.quantities]
        plain = [leaf for leaf in leaves if type(leaf) in (Tensor, nn.Parameter)]
        return len(plain) == len(leaves) and all(not leaf.is_meta and len(leaf) == self.n_filters for leaf in plain)  # type: ignore[union-attr, arg-type]

    def _shape(self, values: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The orders and decays for these values, on the CPU."""
        filters = self.filters(values)
        return filters.order.detach().cpu(), filters.decay.detach().cpu()

    def _fit_length(self) -> None:
        """Give an automatic kernel the length that it would have in a new bank."""
        if self.length.automatic:
            self.length.size = length.allowed(length.ample(*self._shape(self.physical())), self.n_filters)
        length.forget(self.length)
        self.mirror()


def check_bank(bank: Any) -> Gammatone:
    """Return ``bank`` if it is one."""
    if not isinstance(bank, Gammatone):
        raise TypeError(f"bank must be a filterbank.Gammatone or Gammachirp, got {type(bank).__name__}")
    return bank
