"""The constants of the recursion's design, shared by its CPU and GPU kernels. docs/engines.md gives the method."""

from typing import NamedTuple


class Poles(NamedTuple):
    """Where a cascade's poles lie. ``python -m experiments.studies.poles`` searches for these numbers.

    Of ``M`` poles, ``m = max(M - floor(order) - fraction * frac(order) - held, least)`` are to spare. The others decay
    ``slowest`` times as fast as the filter, and spare pole ``j`` faster again by ``(1 + top) ** ((j / m) ** c)``::

        top = min(min(reach * m * m * min(order / 2, 1), MAX_REACH) * floor ** (-1 / order), max(FASTEST / decay, 1))
        c = min(crowding + crowding_per_order * order, MAX_CROWDING)
    """

    reach: float
    crowding: float
    crowding_per_order: float
    slowest: float
    held: float
    fraction: float
    least: float


class Fit(NamedTuple):
    """How closely a cascade must follow its filter, and how seldom it may be read out.

    Reading a filter out at every D-th sample errs only where two components of its output beat at a multiple of 1 / D.

    Attributes:
        floor: The response is fitted in relative error down to this share of its peak.
        tolerance: The most relative error at any frequency.
        in_band: The extra weight on errors at the peak. Most energy lies there, and the slopes pass through zero.
        min_share: The least share of the tolerance that a short window leaves.
        depth: An envelope has ended once it is ``exp(-depth)`` of its peak.
        reads: The fewest read-outs in a window.
        faint: A component this far down the skirt may beat with one at ``floor``.
        slope_faint: For the slopes, one of two components that can beat lies at least this far down.
        tail: The weight on a chirp's relative error in time, along its tail and down to ``floor``.
        poles: Where the poles lie.
    """

    floor: float
    tolerance: float
    in_band: float
    min_share: float
    depth: float
    reads: float
    faint: float
    slope_faint: float
    tail: float
    poles: Poles


class Accuracy(NamedTuple):
    """A fit, the numbers of sections to try on a CPU without a chirp and with one, and the first to try on a GPU."""

    fit: Fit
    counts: tuple[int, ...]
    chirp_counts: tuple[int, ...]
    few: int


# 0.035 dB at any frequency, to 80 dB down. With ten times the `slope_faint`, a cry's harmonics put the gradients 1% out
# under log compression.
CLOSE = Accuracy(
    Fit(1e-4, 4e-3, 6.0, 0.01, 18.0, 48.0, 3e-7, 3e-5, 0.12, Poles(0.06, 1.4, 0.2, 1.0, 1.0, 0.0, 2.0)),
    counts=(8, 10, 12, 16, 20),
    chirp_counts=(10, 12, 14, 16, 20),
    few=8,
)
FAST = Accuracy(
    Fit(1e-3, 0.024, 2.0, 0.5, 12.0, 24.0, 2e-3, 1e-3, 0.0, Poles(0.081, 1.791, 0.278, 0.971, 0.086, 0.862, 0.182)),
    counts=(5, 6, 8, 12, 20),
    chirp_counts=(8, 10, 12, 16, 20),
    few=6,
)

MAX_REACH = 2.0
FASTEST = 2.0
MAX_CROWDING = 2.2
POINTS = 32  # frequencies of the fit: 0, then log-spaced up to Nyquist
WIDE_WINDOW = 3.0  # A window shorter than this many envelope widths sees nulls, so the tolerance falls as its square.
SLOPE_WEIGHT = 1 / 3  # The slopes' responses may be three times as far off.
ROUNDING = 3e-7  # float32 noise, charged on the sum of the terms' magnitudes
MAX_LOG_GAIN = 83.0  # A cascade's gain, split between input and weights, must leave float32 room at both ends.

STRIDES = (8, 6, 4, 3, 2)  # samples between read-outs
GRAIN = 24  # Every stride divides this, so work that starts at a multiple of it reads out the same samples.

LOUD = 16.0  # Over this peak, the cascade's tail after a sudden silence is not exact enough for the input's gradient.
FAINTEST = -15.0  # A unit envelope whose peak is under exp of this has all but ended by its first tap.

# A chirp is fitted with complex weights, at frequencies either side of a point this far from the centre to the peak.
# Its poles have one more to spare and lie closer. These come from a search over chirps to -3 and orders 2.3 to 5.7.
CHIRP_SHIFT = 0.3
CHIRP_REACH = 0.04  # in place of `reach`, with order / 4 for order / 2
CHIRP_CROWDING = (1.9, 1.3)  # at chirps of 1 and 4
