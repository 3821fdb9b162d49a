"""The constants of the recursion's design, shared by its CPU and GPU kernels. docs/engines.md gives the method.

With ``m`` poles to spare after ``floor(order) + 1`` at the filter's own decay, pole ``j`` of them decays faster by
``(1 + top) ** ((j / m) ** crowding)``, where::

    top = min(min(REACH * m * m * min(order / 2, 1), MAX_REACH) * FLOOR ** (-1 / order), max(FASTEST / decay, 1))
    crowding = min(CROWDING + CROWDING_PER_ORDER * order, MAX_CROWDING)

The numbers come from a grid search for the least worst-case error with eight sections, over orders 1.2 to 6.5.
"""

REACH = 0.06
MAX_REACH = 2.0
FASTEST = 2.0
CROWDING = 1.4
CROWDING_PER_ORDER = 0.2
MAX_CROWDING = 2.2

POINTS = 32  # frequencies of the fit: 0, then log-spaced up to Nyquist
FLOOR = 1e-4  # The response is fitted in relative error down to this, 80 dB under its peak.
TOLERANCE = 4e-3  # 0.035 dB at any frequency
IN_BAND = 6.0  # The extra weight on errors at the peak: most energy lies there, and the slopes pass through zero.
WIDE_WINDOW = 3.0  # A window shorter than this many envelope widths sees nulls, so the tolerance falls as its square.
MIN_SHARE = 0.01  # of the tolerance
SLOPE_WEIGHT = 1 / 3  # The slopes' responses may be three times as far off.
ROUNDING = 3e-7  # float32 noise, charged on the sum of the terms' magnitudes
DEPTH = 18.0  # An envelope has ended once it is exp(-DEPTH) of its peak.
MAX_LOG_GAIN = 83.0  # A cascade's gain, split between input and weights, must leave float32 room at both ends.

# Reading a filter out at every D-th sample errs only where two components of its output beat at a multiple of 1 / D.
STRIDES = (8, 6, 4, 3, 2)
GRAIN = 24  # Every stride divides this, so work that starts at a multiple of it reads out the same samples.
READS_PER_WINDOW = 48  # at least
FAINT = 3e-7  # A component this far down the skirt moves a frame at FLOOR by 0.03 dB at most.
# For the slopes, one of two components that can beat lies at least this far down. Ten times more lets a cry's harmonics
# put the gradients 1% out under log compression.
SLOPE_FAINT = 3e-5

LOUD = 16.0  # Over this peak, the cascade's tail after a sudden silence is not exact enough for the input's gradient.
FAINTEST = -15.0  # A unit envelope whose peak is under exp of this has all but ended by its first tap.

# A chirp is fitted with complex weights, at frequencies either side of a point this far from the centre to the peak.
# Its poles have one more to spare and lie closer. These come from a search over chirps to -3 and orders 2.3 to 5.7.
CHIRP_SHIFT = 0.3
CHIRP_REACH = 0.04  # in place of REACH, with order / 4 for order / 2
CHIRP_CROWDING = (1.9, 1.3)  # at chirps of 1 and 4
