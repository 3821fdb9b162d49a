"""Sparse input: when each filter is struck, and how hard."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import private_torch


class Events(NamedTuple):
    """Three ``(..., N)`` tensors of one shape. Pad a batch with zero amplitudes.

    Attributes:
        time: Integer sample at which tap 0 lands. It may be negative.
        channel: Integer index of the filter, from 0.
        amplitude: Floating-point factor on that filter's taps.

    >>> Events(torch.tensor([0, 80]), torch.tensor([2, 0]), torch.tensor([1.0, -0.5])).channel
    tensor([2, 0])
    """

    time: Tensor
    channel: Tensor
    amplitude: Tensor


def check_events(events: Events, n_filters: int) -> None:
    """Refuse events of the wrong type or shape, or on a filter that does not exist."""
    for name, part in zip(Events._fields, events, strict=True):
        if not isinstance(part, Tensor):
            raise TypeError(f"events.{name} must be a torch.Tensor, got {type(part).__name__}")
        if part.is_complex() or part.dtype == torch.bool or part.is_floating_point() != (name == "amplitude"):
            kind = "floating-point" if name == "amplitude" else "integer"
            hint = "; times count samples, not seconds" if name == "time" else ""
            raise TypeError(f"events.{name} must be a tensor of {kind} type, got {part.dtype}{hint}")
    time, channel, amplitude = events
    if time.dim() == 0 or not time.shape == channel.shape == amplitude.shape:
        raise ValueError(
            "events.time, .channel and .amplitude must share one shape (..., N), "
            f"got {list(time.shape)}, {list(channel.shape)} and {list(amplitude.shape)}"
        )
    if torch.compiler.is_compiling() or private_torch.transformed() or channel.is_meta:
        return  # Values are not known here. The back ends' own bounds checks remain.
    wrong = (channel < 0) | (channel >= n_filters)
    message = "events.channel names a filter that the bank does not have"
    if channel.is_cuda and private_torch.assert_on_device(~wrong.any(), message):  # MPS can't.
        return
    if wrong.any():
        raise ValueError(
            f"events.channel holds {int(channel[wrong][0])}, but a bank of {n_filters} filters "
            f"has channels 0 to {n_filters - 1}"
        )
