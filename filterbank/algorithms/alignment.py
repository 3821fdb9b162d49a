"""How late one recording is against another of the same sound."""

import torch
from torch import Tensor
from torch.nn import functional

from ..core.sizes import fft_size
from ..ops.convolve.fft import stretch

_SECONDS, _REACH = 20, 2  # of the target that are compared, and by which the estimate may be early or late


@torch.no_grad()
def lag(estimate: Tensor, target: Tensor, sample_rate: int) -> int:
    """In samples, for two ``(T,)`` signals.

    A vocoder does not keep the waveform, whose correlation can then peak tens of milliseconds away. So the lag is that
    of the roots of 16 ms magnitude spectra, a millisecond apart. The waveforms only settle it within that millisecond.
    """
    hop, size, reach = max(round(sample_rate / 1000), 1), _SECONDS * sample_rate, _REACH * sample_rate
    first = 0
    if len(target) > size:  # the loudest stretch
        seconds = functional.avg_pool1d(target[None].square(), sample_rate)
        first = sample_rate * int(functional.avg_pool1d(seconds, _SECONDS, 1).argmax())
    theirs, steps = target[first : first + size], reach // hop
    own = stretch(estimate, first - steps * hop, len(theirs) + 2 * steps * hop)
    matches = _correlation(_roots(own, hop), _roots(theirs, hop), 2 * steps + 1)
    if not matches.max() > 0:
        return 0
    coarse = (int(matches.argmax()) - steps) * hop
    near = stretch(estimate, first + coarse - hop, len(theirs) + 2 * hop)
    return coarse - hop + int(_correlation(near[None], theirs[None], 2 * hop + 1).abs().argmax())


def _roots(x: Tensor, hop: int) -> Tensor:
    """``(bins, frames)``."""
    window = torch.hann_window(16 * hop, dtype=x.dtype)
    return torch.stft(x, len(window), hop, window=window, pad_mode="constant", return_complex=True).abs().sqrt()


def _correlation(later: Tensor, earlier: Tensor, lags: int) -> Tensor:
    """Summed over the rows, at lags from 0. The earlier rows lose their means, so a steady level does not count."""
    size, earlier = fft_size(later.size(1) + lags, [1, 3, 5]), earlier - earlier.mean(1, keepdim=True)
    return torch.fft.irfft((torch.fft.rfft(later, size) * torch.fft.rfft(earlier, size).conj()).sum(0), size)[:lags]
