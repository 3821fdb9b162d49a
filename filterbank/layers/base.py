"""What the filtering layers share: a bank, an engine and the rule for dtypes."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..backends import choice, modes
from ..bank import Gammatone, check_bank
from ..core import gammatone, limits
from ..core.filters import Recipe, mapped
from ..ops import taps
from .file import Saveable

_RECIPES: dict[Any, Recipe] = {}  # Kept apart from the modules, so that no copy or pickle of one carries them.


class BankLayer(Saveable):
    """A layer that applies a bank. Results have the promoted dtype of input and bank, computed in float32 or better."""

    def __init__(self, bank: Gammatone, engine: str, engines: Mapping[str, choice.Engine]) -> None:
        super().__init__()
        self.bank = check_bank(bank)
        choice.find(engines, engine)
        choice.check_installed(engine)
        self.engine = engine
        size = bank.n_filters if engine == "masked" else 0
        limits.enforce(
            "the masked engine's weight (filters x filters x taps)",
            size * size * bank.kernel_size,
            limits.MASKED_WEIGHT,
            'use engine="auto", which gives the same result',
        )

    def arguments(self) -> dict[str, Any]:
        return {"engine": self.engine}

    def _recipe(self, helpers: str) -> Recipe:
        """The bank's recipe. While it stays the same and wants no gradient, it is made and normalised only once."""
        if not torch.jit.is_scripting():
            return self._eager_recipe(helpers)
        return self.bank.recipe()

    @torch.jit.unused
    def _eager_recipe(self, helpers: str) -> Recipe:
        key = None if helpers == "reference" else self.bank.snapshot()
        if key is None:
            self._watch(recipe := self.bank.recipe())
            return recipe
        if (known := _RECIPES.get((key, helpers))) is not None:
            return known
        with torch.inference_mode(False), torch.no_grad():  # It may later be saved for the input's gradient.
            self._watch(recipe := self.bank.recipe())
            recipe = taps.normalised(recipe._replace(filters=mapped(recipe.filters, torch.clone)), helpers)
        if len(_RECIPES) >= 16:
            _RECIPES.clear()
        _RECIPES[key, helpers] = recipe
        return recipe

    @torch.jit.unused
    def _watch(self, recipe: Recipe) -> None:
        """Warn once if the filters have outgrown their kernel. Only in eager calls on a CPU, where looking is cheap."""
        order, decay = recipe.filters.order, recipe.filters.decay
        if torch.compiler.is_compiling() or modes.portable() or modes.transformed() or not order.is_cpu:
            return
        if self.bank.fits_kernel and gammatone.outgrown(order.detach(), decay.detach(), recipe.size):
            self.bank.fits_kernel = False
            warnings.warn(
                f"the filters have outgrown their kernel of {recipe.size} taps, which now cuts the longest short and "
                "makes a cochleagram several times slower; build the bank with a larger kernel_size",
                stacklevel=2,
            )

    def _result_dtype(self, x: Tensor) -> torch.dtype:
        return torch.promote_types(x.dtype, self.bank.dtype)

    def _working(self, x: Tensor) -> Tensor:
        """``x`` in the dtype to compute in."""
        leaf = self.bank.raw_gain
        if not (x.is_cpu and leaf.is_cpu) and x.device != leaf.device:
            raise ValueError(
                f"the input is on {x.device} but the bank is on {leaf.device}; move one of them with .to()"
            )
        if x.dtype == torch.float32 and leaf.dtype == torch.float32:
            return x
        return x.to(torch.promote_types(self._result_dtype(x), torch.float32))


def as_rows(x: Tensor, kept: int) -> Tensor:
    """Fold all but the last ``kept`` axes into one batch axis."""
    return x.unsqueeze(0) if x.dim() == kept else x.flatten(0, -kept - 1)


def from_rows(rows: Tensor, like: Tensor, kept: int) -> Tensor:
    """Give ``rows`` the leading axes that :func:`as_rows` folded."""
    return rows.reshape(list(like.shape[: like.dim() - kept]) + list(rows.shape[1:]))
