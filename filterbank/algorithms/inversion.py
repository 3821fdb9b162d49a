"""Audio from a cochleagram's magnitudes alone."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ..core import checks
from ..layers.cochleagram import Cochleagram
from ..layers.compression import FLOOR, PCEN
from ..layers.detach import detached

_RANGE = 1e-7  # Frames further than this under the loudest need only be quiet.


def invert_cochleagram(
    layer: Cochleagram,
    features: Tensor,
    length: int | None = None,
    *,
    steps: int = 100,
    progress: bool = True,
    seed: int = 0,
) -> Tensor:
    """Find ``(..., length)`` audio whose cochleagram is ``features``, ``(..., C, frames)``, under any compression.

    L-BFGS moves noise through the layer until the frames match in dB. The waveform's fine structure is not in the
    features, so the result sounds like the original without lining up with it. The layer is left as it was.

    Args:
        layer: The one that made the features.
        features: Its output.
        length: Samples to return; all the frames' hops by default.
        steps: Iterations per item.
        progress: Show a progress bar.
        seed: Chooses the starting noise.

    >>> from filterbank import Gammatone
    >>> layer = Cochleagram(Gammatone(8000, 16))
    >>> invert_cochleagram(layer, layer(torch.randn(800)), length=800, steps=5, progress=False).shape
    torch.Size([800])
    """
    if not isinstance(layer, Cochleagram):
        raise TypeError(f"layer must be the Cochleagram that made the features, got {type(layer).__name__}")
    if layer.ratio:
        raise ValueError(
            "only frames that are a whole number of samples apart can be inverted; give the layer a hop_length"
        )
    checks.signal("features", features, layer.bank.n_filters)
    steps, hop, count = checks.whole("steps", steps), layer.hop_length, features.size(-1)
    length = max(count - layer.center, 0) * hop if length is None else checks.whole("length", length, 0)
    if layer.n_frames(length) != count:
        raise ValueError(
            f"length={length} gives {layer.n_frames(length)} frames at a hop of {hop}, but features has {count}"
        )
    if not features.isfinite().all():
        raise ValueError("features hold NaN or infinity")
    from tqdm.auto import tqdm

    with torch.inference_mode(False), torch.enable_grad():
        plain = detached(layer.uncompressed())
        rows = features.detach().cpu().double().reshape(math.prod(features.shape[:-2]), *features.shape[-2:])
        energies = _expanded(layer, rows).clamp(min=0)
        out = torch.zeros(len(rows), length, dtype=torch.promote_types(layer.bank.dtype, torch.float32))
        with tqdm(total=steps * len(rows), desc="Inverting", disable=not progress, leave=False) as bar:
            for row, energy in zip(out, energies, strict=True):
                if length and (peak := float(energy.max())) > 0:
                    target = (energy / peak).to(layer.bank.device, out.dtype)
                    row.copy_(_search(plain, target, length, steps=steps, seed=seed, tick=bar.update) * math.sqrt(peak))
    return out.reshape(*features.shape[:-2], length).to(features.device)


def _expanded(layer: Cochleagram, features: Tensor) -> Tensor:
    """The energies before compression."""
    if layer.pcen is not None:
        return _before_pcen(layer.pcen, features)
    if layer.compression in ("log", "db"):
        features = features if layer.compression == "log" else features * (math.log(10) / 10)
        return (features.exp() - FLOOR).masked_fill(features < math.log(FLOOR) + 1e-5, 0)
    return FLOOR * ((features / FLOOR ** (1 / 3) + 1) ** 3 - 1) if layer.compression == "power" else features


def _before_pcen(pcen: PCEN, features: Tensor) -> Tensor:
    """Each frame's gain depends on that frame too, so each is solved in turn, by Newton's method on its logarithm."""
    smoothing, alpha, delta, root = pcen.values(torch.float32).detach().cpu().double()
    gained = (features.clamp(min=0).transpose(1, 2) + delta**root) ** (1 / root) - delta
    energy, total, weight = torch.zeros_like(gained), gained.new_zeros(()), gained.new_zeros(())
    for frame, wanted in enumerate(gained.clamp(min=1e-100).log().unbind(1)):
        total, weight = (1 - smoothing) * total, (1 - smoothing) * weight + 1
        past = pcen.eps + total / weight
        log = wanted + alpha * past.log()
        for _ in range(12):
            own = log.exp() / weight
            log = (log - (log - alpha * (past + own).log() - wanted) / (1 - alpha * own / (past + own))).clamp(max=30)
        energy[:, frame] = log.exp()
        total = total + energy[:, frame]
    return energy.transpose(1, 2).masked_fill(features <= 0, 0)


def _shaper(layer: Cochleagram, target: Tensor, length: int) -> Callable[[Tensor], Tensor]:
    """A filter that gives white noise roughly the target's levels. Searching behind it puts all frames on one scale."""
    bank, hop, device = layer.bank, layer.hop_length, target.device
    size = max(16, 4 * round(0.008 * bank.sample_rate))
    power = bank.kernels(analytic=True).abs().square().to(target) + 1e-30
    delay = (power * torch.arange(bank.kernel_size, device=device)).sum(1) / power.sum(1)
    times = torch.arange(length // (size // 4) + 1, device=device) * (size // 4)
    framing = layer.framing(length)
    middle = framing.end - framing.win / 2 - delay.new_tensor(framing.lags or [0])  # of each band's first frame
    frames = ((times + (delay - middle)[:, None]) / hop).round().long().clamp(0, target.size(1) - 1)
    level = ((target + _RANGE) / power.sum(1, keepdim=True)).gather(1, frames).log()
    bins = torch.linspace(0, bank.sample_rate / 2, size // 2 + 1, device=device)
    distance = (bins[:, None] - bank.center_freq.to(target)) / bank.bandwidth.to(target)
    nearness = -4 * distance.square().log1p() - 1e4 * (power.sum(1) < 1e-20)
    gain = torch.exp(functional.softmax(nearness, 1) @ level / 2)
    window = torch.hann_window(size, dtype=target.dtype, device=device)

    def shape(noise: Tensor) -> Tensor:
        spectrum = torch.stft(noise, size, size // 4, window=window, pad_mode="constant", return_complex=True)
        return torch.istft(spectrum * gain, size, size // 4, window=window, length=length)

    return shape


def _search(
    layer: Cochleagram, target: Tensor, length: int, *, steps: int, seed: int, tick: Callable[[], object]
) -> Tensor:
    shape, wanted = _shaper(layer, target, length), torch.log(target + _RANGE)
    noise = torch.randn(length, generator=torch.Generator().manual_seed(seed)).to(target).requires_grad_()
    optimiser = torch.optim.LBFGS(
        [noise], max_iter=steps, max_eval=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        noise.grad = None
        value = (torch.log(layer(shape(noise)) + _RANGE) - wanted).square().sum()
        value.backward()
        tick()
        return value.detach()

    optimiser.step(loss)
    return shape(noise.detach())
