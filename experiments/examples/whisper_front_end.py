"""Give Whisper a trainable gammatone front end, fine-tune it, save it and load it again.

python -m experiments.examples.whisper_front_end AUDIO "what is said in it" [--model NAME] [--out FOLDER] [--steps N]

It needs transformers 5, and downloads openai/whisper-tiny. A few steps on one recording show how the parts fit. They
say nothing of whether training the filters helps.
"""

import argparse
import tempfile

import torch
from torch import Tensor
from torch.nn import functional
from transformers import WhisperConfig, WhisperForConditionalGeneration, WhisperProcessor

import filterbank


class GammatoneWhisper(WhisperForConditionalGeneration):
    """Whisper with its front end inside the model, so that it is trained, saved and loaded with the rest."""

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__(config)
        self.front_end = filterbank.presets.whisper(config.num_mel_bins, trainable=["center_freq", "bandwidth", "gain"])

    def features(self, audio: Tensor) -> Tensor:
        """``(batch, samples)`` at 16 kHz to ``input_features``. Whisper always hears 30 s."""
        return self.front_end(functional.pad(audio, (0, 30 * 16000 - audio.size(1))))


def main(path: str, text: str, name: str, out: str, steps: int) -> None:
    # The checkpoint has no front end, so transformers reports it as missing, and it starts as a fresh preset.
    model, processor = GammatoneWhisper.from_pretrained(name), WhisperProcessor.from_pretrained(name)
    audio = filterbank.io.load_audio(path, 16000)[0][None]

    def transcribe(model: GammatoneWhisper) -> str:
        with torch.no_grad():
            tokens = model.generate(model.features(audio), language="en", task="transcribe", max_new_tokens=100)
        return processor.batch_decode(tokens, skip_special_tokens=True)[0]

    print("Before:", transcribe(model))
    processor.tokenizer.set_prefix_tokens(language="en", task="transcribe")
    labels = processor.tokenizer(text, return_tensors="pt").input_ids[:, 1:]  # The model adds the first token itself.
    groups = [{"params": model.front_end.parameters(), "lr": 3e-3}, {"params": model.model.parameters(), "lr": 1e-5}]
    optimiser = torch.optim.Adam(groups)
    for step in range(steps):
        optimiser.zero_grad()
        loss = model(input_features=model.features(audio), labels=labels).loss
        loss.backward()
        optimiser.step()
        print(f"Step {step + 1}: loss {loss.item():.3f}")

    model.save_pretrained(out)
    loaded = GammatoneWhisper.from_pretrained(out)
    torch.testing.assert_close(loaded.features(audio), model.features(audio))
    moved = (loaded.front_end.bank.center_freq - filterbank.presets.whisper().bank.center_freq).abs().max().item()
    print("Saved and loaded:", transcribe(loaded))
    print(f"The loaded front end gives the same features, and its centres have moved by up to {moved:.1f} Hz.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio")
    parser.add_argument("text")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--out", help="the folder to save the model in; a temporary one unless given")
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.audio, options.text, options.model, options.out or scratch, options.steps)
