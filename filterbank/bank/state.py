"""Settings that travel in a state dict.

They are plain attributes, and the buffers that carry them are never read. Casting, averaging, sharding or emptying a
module may spoil a buffer, so each state dict gets the true values anew.
"""

from typing import Any

import torch

from ..core.private_torch import SeesStateDicts


class KeepsSettings(SeesStateDicts):
    """A module whose state dict holds whole numbers besides its parameters."""

    def stored(self) -> dict[str, Any]:
        """Each buffer's name and its true value."""
        raise NotImplementedError

    def restore(self, stored: dict[str, Any]) -> None:
        """Take on, or refuse, those that a state dict has."""
        raise NotImplementedError

    def register_settings(self) -> None:
        for name, value in self.stored().items():
            self.register_buffer(name, torch.tensor(value))

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        found = {name: state_dict.get(prefix + name) for name in self.stored()}
        # An average of several state dicts has floats here.
        self.restore(
            {
                name: v.cpu().double().round().long().tolist()
                for name, v in found.items()
                if v is not None and not v.is_meta
            }
        )
        self.after_saving(state_dict, prefix)

    def after_saving(self, state_dict: dict[str, Any], prefix: str) -> None:
        for name, value in self.stored().items():
            if prefix + name in state_dict:
                state_dict[prefix + name] = torch.tensor(value, device=state_dict[prefix + name].device)


def drifted(stored: int, true: int, share: float) -> bool:
    """Is it equal, or lower by at most this share? A moving average of integers rounds down, now and then."""
    return 0 <= true - stored <= share * true
