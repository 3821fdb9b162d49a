"""Every choice about a fit that is made before its first step."""

from dataclasses import dataclass

from ..bank import Gammatone
from .control import Control
from .data import Split

# The user has laid the bank out if any of these arguments of the task was given.
LAYOUT = ("f_min", "f_max", "center_freq", "bandwidth", "scale", "kernel_size", "chirp", "samples_per_period")
_PLACE = ("center_freq", "bandwidth")


@dataclass(frozen=True)
class Plan:
    """A task makes one in ``make_plan``. Its data, its method, the contest and the report only read it.

    Attributes:
        laid_out: Those of :data:`LAYOUT` that were given.
        method: Its name, in a task that has several.
        length_flag: The flag that takes a finished run further.
        split: How the data are drawn on.
        control: The untrained bank to beat, where pursuit finds the events.
    """

    laid_out: frozenset[str] = frozenset()
    method: str | None = None
    length_flag: str = "--trainer.max_epochs"
    split: Split = Split()  # noqa: RUF009 (it is immutable)
    control: Control | None = None

    def start_from(self, control: Control | None, bank: Gammatone, start: dict[str, object]) -> None:
        """Move a bank that is still at ``start`` to a control's layout, since no small step takes a filter far.

        It stays if the user laid it out, but for a chirp, or if those quantities are frozen.
        """
        free = self.laid_out <= {"chirp"} and set(_PLACE) <= set(bank.trainable)
        if control and free and all(bank.arguments()[name] == start[name] for name in _PLACE):
            bank.restart({name: control.bank.physical()[name] for name in _PLACE})
