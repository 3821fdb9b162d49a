"""What the filtering layers share: a bank, an engine and the rule for dtypes."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from ..backends import cache, choice
from ..bank import Gammachirp, Gammatone, check_bank
from ..core import checks, limits
from ..core.filters import Recipe, mapped
from ..core.private_torch import own_buffer, own_parameters
from ..ops import taps
from .file import Saveable


def bank_key(bank: Gammatone, settings: tuple[Any, ...], also: Any = None) -> cache.Key | None:
    """For a result that depends on the bank, these settings, and the parameters of the module ``also``."""
    if type(bank) not in (Gammatone, Gammachirp):  # A subclass's taps may depend on anything.
        return None
    leaves, starts, detached = own_parameters(bank), [own_buffer(bank, "stored_start")], bank.is_detached
    if also is not None:
        if type(also).__name__ != "PCEN":
            return None
        leaves, detached = leaves + own_parameters(also), detached and also.is_detached
        starts.append(own_buffer(also, "stored_start"))
    form = (
        bank.length.size,
        bank.sample_rate,
        bank.norm,
        bank.carrier,
        bank.even_frames[0],
        bank.samples_per_period,
        settings,
    )
    return cache.key(leaves, starts, detached, form)


class BankLayer(Saveable):
    """A layer that applies a bank. Results have the promoted dtype of input and bank, computed in float32 or better."""

    def __init__(self, bank: Gammatone, engine: str, engines: Collection[str]) -> None:
        super().__init__()
        self.bank = check_bank(bank)
        checks.choice("engine", engine, list(engines))
        choice.check_installed(engine)
        self.engine = engine
        size = bank.n_filters if engine == "masked" else 0
        limits.enforce(
            "the masked engine's weight (filters x filters x taps)",
            size * size * bank.length.size,
            limits.MASKED_WEIGHT,
            'use engine="auto", which gives the same result',
        )

    def arguments(self) -> dict[str, Any]:
        return {"engine": self.engine}

    def _recipe(self, may_be_open: bool = False, even: bool = False) -> Recipe:
        """The bank's recipe. While it stays the same and wants no gradient, it is made and normalised only once."""
        if not torch.jit.is_scripting():
            return self._eager_recipe(may_be_open, even)
        return taps.evened(self.bank.recipe(), self.engine) if even else self.bank.recipe()

    @torch.jit.unused
    def _eager_recipe(self, may_be_open: bool, even: bool) -> Recipe:
        is_reference = self.engine in ("masked", "grouped")
        key = None if is_reference else self._key(())

        def make() -> Recipe:
            recipe = self.bank.recipe(may_be_open and not is_reference)
            if key is not None:
                recipe = recipe._replace(filters=mapped(recipe.filters, torch.clone))
            if even:
                return taps.evened(recipe, self.engine)
            return recipe if key is None else taps.normalised(recipe, self.engine)

        return cache.kept(self.bank, f"{'even ' * even}recipe for {self.engine}", key, make)

    def _key(self, settings: tuple[Any, ...]) -> cache.Key | None:
        return bank_key(self.bank, (self.engine, settings))

    def _result_dtype(self, x: Tensor) -> torch.dtype:
        return torch.promote_types(x.dtype, self.bank.dtype)

    def _working(self, x: Tensor) -> Tensor:
        """``x`` in the dtype to compute in."""
        leaf = self.bank.raw_gain
        if not (x.is_cpu and leaf.is_cpu):
            device = self.bank.stored_start.device  # The parameters may be offloaded.
            if x.device != device:
                raise ValueError(f"the input is on {x.device} but the bank is on {device}; move one of them with .to()")
        if x.dtype == torch.float32 and leaf.dtype == torch.float32:
            return x
        return x.to(torch.promote_types(self._result_dtype(x), torch.float32))


def as_rows(x: Tensor, kept: int) -> Tensor:
    """Fold all but the last ``kept`` axes into one batch axis."""
    return x.unsqueeze(0) if x.dim() == kept else x.flatten(0, -kept - 1)


def from_rows(rows: Tensor, like: Tensor, kept: int) -> Tensor:
    """Give ``rows`` the leading axes that :func:`as_rows` folded."""
    return rows.reshape(list(like.shape[: like.dim() - kept]) + list(rows.shape[1:]))
