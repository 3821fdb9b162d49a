"""The losses that are compared."""

from collections.abc import Callable

from torch import Tensor

from filterbank import AuditoryLoss, CochleagramLoss, Gammatone, losses

Loss = Callable[[Tensor, Tensor], Tensor]


def seven_scale_mel(rate: int) -> Loss:
    """The log-mel loss of neural codecs (Kumar and others, 2023): windows of 32 to 2,048 samples, 5 to 320 bands."""
    import torchaudio

    options = {"power": 1.0, "norm": "slaney", "mel_scale": "slaney"}
    mels = [
        torchaudio.transforms.MelSpectrogram(rate, 32 << k, hop_length=8 << k, n_mels=5 << k, **options)
        for k in range(7)
    ]

    def loss(estimate: Tensor, target: Tensor) -> Tensor:
        pairs = ([mel(x).clamp(min=1e-5).log10() for x in (estimate, target)] for mel in mels)
        return sum((a - b).abs().mean() for a, b in pairs)

    return loss


# For a sample rate, each gives a function of an estimate and a target that is lower where they are closer.
LOSSES: dict[str, Callable[[int], Loss]] = {
    "`AuditoryLoss`": AuditoryLoss,
    "`losses.multi_resolution_stft`": lambda _: lambda *pair: losses.multi_resolution_stft(*pair).mean(),
    "Seven-scale log-mel": seven_scale_mel,
    "`CochleagramLoss`": lambda rate: CochleagramLoss(Gammatone(rate)),
}
