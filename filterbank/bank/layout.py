"""Where a new bank's filters lie."""

from torch import Tensor

from ..core import checks, scales


def spaced(n_filters: int, f_min: float, f_max: float | None, nyquist: float) -> Tensor:
    """Centres at equal steps of ERB rate, with both ends included."""
    count, low = _count(n_filters), checks.number("f_min", f_min, 0)
    high = 0.95 * nyquist if f_max is None else checks.number("f_max", f_max, 0)
    if high >= nyquist:
        raise ValueError(f"f_max must be below Nyquist, {nyquist:g} Hz, got {high:g}")
    if low > high or (low == high and count > 1):
        raise ValueError(f"f_min must be below f_max, {high:g} Hz, got {low:g}")
    return scales.erb_space(low, high, count)


def tiling(n_filters: int, scale: str, f_min: float, f_max: float | None, nyquist: float) -> tuple[Tensor, Tensor]:
    """Centres and equivalent rectangular bandwidths that share the range out evenly on a scale."""
    checks.choice("scale", scale, list(scales.SCALES))
    low, high = checks.number("f_min", f_min), nyquist if f_max is None else checks.number("f_max", f_max)
    if not 0 <= low < high <= nyquist:
        raise ValueError(
            f"f_min and f_max must rise from 0 at least to Nyquist, {nyquist:g} Hz, at most; got {low:g} and {high:g}"
        )
    if scale == "log" and low == 0:
        raise ValueError('scale="log" needs an f_min above 0')
    points = scales.space(scale, low, high, _count(n_filters) + 2)
    return points[1:-1], (points[2:] - points[:-2]) / 2


def _count(n_filters: int) -> int:
    count = checks.filters(n_filters)
    return count
