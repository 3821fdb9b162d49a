"""Changing the sample rate. This is the only module that imports torchaudio."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

_ZEROS = 32  # Zero crossings of the sinc on each side.
_ROLLOFF = 0.95
_BETA = 10.0


@functools.cache
def _torchaudio() -> Any:
    try:
        import torchaudio
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0][:80]
        warnings.warn(f"torchaudio could not be loaded ({reason}), so SciPy resamples instead", stacklevel=2)
        return None
    return torchaudio


@functools.lru_cache(maxsize=8)
def _resampler(down: int, up: int) -> Callable[[np.ndarray], np.ndarray]:
    # torchaudio's kernel has about `down * up` entries: gigabytes between rates with no common factor.
    if down * up <= 2**22 and _torchaudio() is not None:
        with torch.inference_mode(False), torch.device("cpu"):
            layer = _torchaudio().transforms.Resample(down, up, "sinc_interp_kaiser", _ZEROS, _ROLLOFF, _BETA)
        return lambda samples: layer(torch.from_numpy(np.ascontiguousarray(samples))).numpy()
    from scipy import signal

    wide = max(down, up)
    taps = signal.firwin(2 * round(_ZEROS * wide / _ROLLOFF) + 1, _ROLLOFF / wide, window=("kaiser", _BETA))
    return lambda samples: signal.resample_poly(samples, up, down, -1, taps).astype(np.float32)


class Resampler:
    """Resamples any stretch of a recording to the samples that resampling all of it would give."""

    def __init__(self, source_rate: int, target_rate: int) -> None:
        common = math.gcd(source_rate, target_rate)
        self.down, self.up = source_rate // common, target_rate // common
        reach = _ZEROS / _ROLLOFF * max(1, self.down / self.up) + 2
        self.margin = 0 if self.down == self.up else self.down * math.ceil(reach / self.down)

    def length(self, source_length: int) -> int:
        return -(-source_length * self.up // self.down)

    def source_span(self, start: int, count: int) -> tuple[int, int]:
        """The source samples that ``count`` results from ``start`` depend on."""
        first = max(0, start // self.up * self.down - self.margin)
        return first, -(-(start + count) * self.down // self.up) + self.margin

    def cut(self, samples: np.ndarray, first: int, start: int, count: int) -> np.ndarray:
        """Up to ``count`` results from ``start``, out of source samples that begin at ``first``."""
        if self.down != self.up and samples.size:
            samples = _resampler(self.down, self.up)(samples)
        skip = start - first // self.down * self.up
        return samples[..., skip : skip + count]

    def stream(self, blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
        """Resamples about ``size`` values at a time, in pieces that are equally long but for the last. Time is last.

        torch keeps a compiled convolution for each length that it meets, so varied lengths would use ever more memory.
        """
        held, first, done = np.zeros(0, np.float32), 0, 0
        for block in blocks:
            held = np.concatenate([held, block], -1) if held.size else block
            count = self.up * max(size // (math.prod(block.shape[:-1]) * max(self.down, self.up)), 1)
            while (last := self.source_span(done, count)[1]) <= first + held.shape[-1]:
                yield self.cut(held[..., : last - first], first, done, count)
                done += count
                keep = self.source_span(done, 0)[0]
                held, first = held[..., keep - first :], keep
        if (rest := self.length(first + held.shape[-1]) - done) > 0:
            yield self.cut(held, first, done, rest)
