"""Argument checks shared by the public classes and functions. Each error gives the value and the rule."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import limits, private_torch


def whole(name: str, value: Any, minimum: int = 1) -> int:
    """``value`` as an int of at least ``minimum``. 16000.0 passes; 16000.5 and True do not."""
    if isinstance(value, Tensor) and value.dim() == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if not (isinstance(value, numbers.Integral) or float(value).is_integer()) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    return int(value)  # type: ignore[call-overload]


def rate(value: Any, minimum: int = 1) -> int:
    """A ``sample_rate``."""
    return limits.enforce("sample_rate", whole("sample_rate", value, minimum), limits.SAMPLE_RATE, "give it in Hz")


def filters(value: Any) -> int:
    """An ``n_filters``."""
    return limits.enforce("n_filters", whole("n_filters", value), limits.FILTERS, "use fewer filters")


def samples(name: str, value: Any, minimum: int = 1, most: int = limits.TAPS) -> int:
    """A hop, a window or the like."""
    return limits.enforce(name, whole(name, value, minimum), most, "it counts samples")


def number(name: str, value: Any, above: float = -math.inf) -> float:
    """``value`` as a finite float greater than ``above``."""
    if isinstance(value, Tensor) and value.dim() == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not above < float(value) < math.inf:
        rule = "finite" if above == -math.inf else f"finite and above {above:g}"
        raise ValueError(f"{name} must be {rule}, got {value!r}")
    return float(value)


def choice(name: str, value: Any, options: Sequence[Any]) -> None:
    """Refuse a ``value`` that is not among ``options``."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")


def flag(name: str, value: Any) -> bool:
    """``value`` as a bool. The text "false" does not pass for one."""
    choice(name, value, (True, False))
    return bool(value)


def per_filter(name: str, values: Any, count: int) -> list[Any]:
    """``values``, if it is a list of one per filter."""
    if not isinstance(values, list) or len(values) != count:
        raise ValueError(f"{name} must be a list of {count} values, one per filter, got {values!r:.60}")
    return values


@torch.jit.unused
def _hint(x: Any) -> str:
    if type(x) is tuple and x and isinstance(x[0], Tensor):
        return "unpack it first, as in `audio, rate = load_audio(path)`"
    return "convert it with torch.as_tensor" if isinstance(x, list | np.ndarray) else "check the arguments' order"


def signal(name: str, x: Tensor, filters: int = 0) -> None:
    """Refuse all but a real floating-point ``(..., T)`` tensor, or ``(..., filters, T)`` if ``filters`` is given."""
    if not torch.jit.is_scripting():
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, got {type(x).__name__}; {_hint(x)}")
        if filters > 0 and torch.jit.is_tracing():
            return  # Sizes are tensors in a trace, and comparing them would only warn.
    if not x.is_floating_point():
        raise TypeError(
            f"{name} must be a real floating-point tensor, got {x.dtype}; "
            "convert it with .float(), and scale integer audio to [-1, 1]"
        )
    if x.dim() == 0:
        raise ValueError(f"{name} must have shape (..., samples), got a scalar")
    if filters > 0 and (x.dim() < 2 or x.size(-2) != filters):
        raise ValueError(
            f"{name} must have shape (..., {filters}, time) for a bank of {filters} filters, got {list(x.shape)}"
        )


def audio(name: str, x: Tensor) -> None:
    """As :func:`signal`, for a whole recording or a batch of them. It also refuses one that is (samples, channels)."""
    signal(name, x)
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if torch.jit.is_tracing() or private_torch.exporting():
            return
    if x.dim() > 1 and 0 < x.size(-1) <= 8 and x.size(-2) >= 256:
        raise ValueError(
            f"{name} has shape {list(x.shape)}, but time must be the last axis; soundfile and SciPy put the channels "
            "there, so pass audio.transpose(-1, -2)"
        )
