"""Filtering with a stride: audio down to bands at every ``stride``-th sample, and such bands up to audio."""

from .stream import AnalysisStream, State, SynthesisStream
from .whole import analyse, gradients, spread, synthesise

__all__ = ["AnalysisStream", "State", "SynthesisStream", "analyse", "gradients", "spread", "synthesise"]
