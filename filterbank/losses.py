"""Waveform losses and scores, and a penalty that keeps a bank invertible.

Each of the first takes a ``(..., T)`` estimate and target, and returns one value per item, ``(...)``. All of them,
and their gradients, are finite on silence and where the estimate equals the target.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .core import checks, polyphase

__all__ = ["multi_resolution_stft", "p_norm", "si_sdr", "snr", "tightness"]

_TINY = 1e-20


def check_pair(estimate: Tensor, target: Tensor) -> None:
    """Refuse two signals that are not floating-point tensors of one shape."""
    checks.audio("estimate", estimate)
    checks.audio("target", target)
    if estimate.shape != target.shape:
        raise ValueError(
            f"estimate and target must have one shape, got {list(estimate.shape)} and {list(target.shape)}"
        )


def _pair(estimate: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    check_pair(estimate, target)
    dtype = torch.promote_types(torch.result_type(estimate, target), torch.float32)
    return estimate.to(dtype), target.to(dtype)


def _decibels(signal: Tensor, error: Tensor) -> Tensor:
    power = signal.square().sum(-1)
    return 10 * (torch.log10(power + _TINY) - torch.log10(error.square().sum(-1) + 1e-15 * power + _TINY))


def p_norm(estimate: Tensor, target: Tensor, p: float = 2.0, reduction: str = "mean") -> Tensor:
    """``mean(|error|^p)^(1/p)`` over time, or the same with ``reduction="sum"``. ``p`` is at least 1.

    >>> p_norm(torch.tensor([3.0, 4.0]), torch.zeros(2), reduction="sum")
    tensor(5.)
    """
    estimate, target = _pair(estimate, target)
    checks.choice("reduction", reduction, ("mean", "sum"))
    if checks.number("p", p) < 1:
        raise ValueError(f"p must be at least 1, got {p}")
    error = functional.pad(estimate - target, (0, 1))
    # Dividing by the peak keeps a high power in range, and torch's norm takes the root's slope at zero as zero.
    peak = error.detach().abs().amax(-1).clamp(min=_TINY)
    norm = peak * torch.linalg.vector_norm(error / peak[..., None], p, dim=-1)
    return norm / max(target.size(-1), 1) ** (1 / p) if reduction == "mean" else norm


def snr(estimate: Tensor, target: Tensor) -> Tensor:
    """The ratio of the target's energy to the error's, in dB, up to 150. Higher is better.

    >>> snr(0.9 * torch.ones(8), torch.ones(8)).round()
    tensor(20.)
    """
    estimate, target = _pair(estimate, target)
    return _decibels(target, estimate - target)


def si_sdr(estimate: Tensor, target: Tensor) -> Tensor:
    """Scale-invariant signal-to-distortion ratio in dB (Le Roux et al., 2019). Higher is better: minimise its negative.

    It lies within 150 dB of zero, except that a silent estimate of a sound gets -160, under any real one.

    >>> si_sdr(torch.tensor([5.0, 0.5]), torch.tensor([1.0, 0.0])).round()
    tensor(20.)
    """
    estimate, target = (x / _peak(x) for x in _pair(estimate, target))  # So the floors do not depend on the level.
    power = target.square().sum(-1, keepdim=True)
    projection = target * ((estimate * target).sum(-1, keepdim=True) / power.clamp(min=1e-15))
    signal, error = projection.square().sum(-1), (estimate - projection).square().sum(-1)
    least = torch.where(power[..., 0] > 0, 1e-16 * _TINY, _TINY)
    return 10 * (torch.log10(signal + 1e-15 * error + least) - torch.log10(error + 1e-15 * signal + _TINY))


def _peak(x: Tensor) -> Tensor:
    """Of each item, with an axis for time. It is 1 for silence."""
    peak = functional.pad(x.detach().abs(), (0, 1)).amax(-1, keepdim=True)
    return torch.where(peak > 1e-30, peak, 1.0)


def multi_resolution_stft(estimate: Tensor, target: Tensor, fft_sizes: Sequence[int] = (256, 512, 1024)) -> Tensor:
    """Spectral convergence plus mean absolute log-magnitude error, averaged over sizes (Yamamoto et al., 2020).

    Each STFT has a Hann window of its size and hops by a quarter of it.

    >>> x = torch.randn(2, 4000)
    >>> multi_resolution_stft(x, x)
    tensor([0., 0.])
    """
    pair = torch.stack(_pair(estimate, target))
    sizes = [checks.whole("each of fft_sizes", size, 4) for size in fft_sizes]
    if not sizes:
        raise ValueError("fft_sizes must name at least one size, got none")
    total = pair.new_zeros(target.shape[:-1])
    for size in sizes:
        frames = functional.pad(pair, (size // 2, size - size // 2)).unfold(-1, size, size // 4)
        spectrum = torch.fft.rfft(frames * torch.hann_window(size, dtype=pair.dtype, device=pair.device))
        made, wanted = (spectrum.real.square() + spectrum.imag.square() + 1e-8).sqrt().flatten(-2)
        total = total + (made - wanted).norm(dim=-1) / wanted.norm(dim=-1) + (made.log() - wanted.log()).abs().mean(-1)
    return total / len(sizes)


def tightness(bank: Any, stride: int = 1, *, analytic: bool = True) -> Tensor:
    """How far ``Analysis(bank, analytic=analytic, stride=stride)`` is from a tight frame, as a differentiable scalar.

    It is the variance of the frame operator's eigenvalues over their squared mean. So it is 0 where analysis multiplies
    every signal's energy by the same factor, whatever that factor is. Its logarithm is the better loss to descend.

    >>> from filterbank import Gammatone
    >>> bool(tightness(Gammatone(16000, 40), 4) < tightness(Gammatone(16000, 40), 32))
    True
    """
    if not callable(getattr(bank, "kernels", None)):
        raise TypeError(f"bank must be a filterbank.Gammatone, got {type(bank).__name__}")
    stride, taps = polyphase.checked_stride(stride), bank.kernels(analytic=checks.flag("analytic", analytic))
    size = 2 * (taps.size(1) // stride) + 1 + 2 * (taps.size(1) % stride > 0)  # Odd, so only bin 0 has no mirror image.
    operator = polyphase.frame_operator(taps.to(torch.promote_types(taps.dtype, torch.float32)), stride, size)

    def mean(values: Tensor) -> Tensor:
        return (2 * values.sum() - values[0].sum()) / (size * stride)

    level = mean(operator.diagonal(dim1=1, dim2=2).real).clamp(min=_TINY)
    return mean(torch.view_as_real(operator / level - torch.eye(stride, device=taps.device)).square())
