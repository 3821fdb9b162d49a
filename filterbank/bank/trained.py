"""The one kind of trained value, which banks and PCEN share: bounded, and held as a change from where it started."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from ..backends import modes
from ..core import checks
from ..ops import bounded
from ..ops.bounded import start
from .quantities import Leaf, position_of, unit_at
from .state import Persistent, made, was_blank, whole_numbers

_unpickled = WeakIdKeyDictionary()  # The absolute values of each leaf that has been zeroed. Modules may share a leaf.


class Trained(Persistent):
    """A module with one value per filter for each of a few quantities.

    The parameter ``raw_<name>`` is zero at first, so weight decay pulls a value back to its start, and a coarse type
    rounds only the change. ``ops/bounded/start.py`` describes the buffer that holds the start.

    Before version 0.2 there was no start, and a parameter was the position itself, in the steps of ``absolute_unit``.
    Such values load as the start, and keep that unit, so that an optimiser's stored state still fits them.
    """

    stored_start: Tensor
    _maps: list[Leaf]

    def __init__(self) -> None:
        super().__init__()
        self.is_detached = False  # True in a view made by `detached`.

    def reset_parameters(self) -> None:
        super().reset_parameters()
        with torch.no_grad():
            self.stored_start.copy_(torch.tensor(self._start["stored_start"], device="cpu"))
            for leaf in self.leaves():
                leaf.zero_()

    def named_parameters(self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True) -> Iterator[Any]:
        """A detached view owns none. DDP asks each module for its own, and would wait for gradients that never come."""
        if self.is_detached and not recurse:
            return iter(())
        return super().named_parameters(prefix, recurse, remove_duplicate)

    # The methods from here on are for the rest of this package. They are not public.

    def add_leaves(self, maps: list[Leaf], values: dict[str, Tensor]) -> None:
        """Register the parameters, and a start at these float64 CPU values."""
        self._maps = maps
        for leaf in maps:
            self.register_parameter(f"raw_{leaf.name}", made(torch.zeros_like(values[leaf.name])))
        table = torch.stack([_start_at(values[leaf.name], leaf) for leaf in maps], 1)
        self._start["stored_start"] = table.tolist()
        self.register_buffer("stored_start", made(table, torch.int64))

    def leaf(self, name: str) -> nn.Parameter:
        """The parameter behind a quantity."""
        checks.choice("a quantity's name", name, [leaf.name for leaf in self._maps])
        return getattr(self, f"raw_{name}")

    def leaves(self) -> list[Tensor]:
        """Every leaf, in the order of the maps. They are spelt out since TorchScript can't look up a name."""
        raise NotImplementedError

    def positions(self) -> list[Tensor]:
        """The quantities before they are bounded."""
        return bounded.positions(self._raws(), self.stored_start)

    def physical(self) -> dict[str, Tensor]:
        """Each quantity, in its own unit."""
        values: dict[str, Tensor] = {}
        for row, leaf in zip(bounded.values(self._raws(), self.stored_start, self._maps), self._maps):  # noqa: B905
            values[leaf.name] = row
        return values

    def _raws(self) -> list[Tensor]:
        detached = self.is_detached
        if not torch.jit.is_scripting():
            detached = detached or modes.in_worker()
        return [raw.detach() for raw in self.leaves()] if detached else self.leaves()

    def value(self, name: str) -> Tensor:
        """One of those, in the type of the leaves, or in float32 if that is finer."""
        return self.physical()[name].to(torch.promote_types(self.leaf(name).dtype, torch.float32))

    @torch.no_grad()
    def assign(self, values: dict[str, Tensor]) -> None:
        """Move the named quantities, as an optimiser would, to physical values that lie within their bounds."""
        origins, units = start.decoded(self.stored_start.cpu(), torch.float64)
        for leaf, origin, unit in zip(self._maps, origins, units, strict=True):
            if leaf.name in values:
                raw = (position_of(values[leaf.name].cpu().double(), leaf) - origin) / unit
                self.leaf(leaf.name).copy_(raw.to(self.leaf(leaf.name).dtype))

    @torch.no_grad()
    def restart(self, values: dict[str, Tensor]) -> None:
        """Make such values the start."""
        for row, leaf in enumerate(self._maps):
            if leaf.name in values:
                self.stored_start[:, row] = _start_at(values[leaf.name].cpu().double(), leaf)
                self.leaf(leaf.name).zero_()

    def absolute_unit(self, leaf: Leaf) -> float:
        """The unit that gives the map a slope of 1 in the middle of its range."""
        return 1.0 if leaf.scale == "free" else 4 / (leaf.high - leaf.low)

    def absolute(self) -> dict[str, Tensor]:
        """Each parameter's name, and the float64 CPU value that it would have without a start."""
        rows = zip(self._maps, self.positions(), strict=True)
        return {f"raw_{leaf.name}": row.detach().cpu().double() / self.absolute_unit(leaf) for leaf, row in rows}

    @torch.no_grad()
    def drop_start(self) -> None:
        """Put those into the parameters."""
        for name, values in self.absolute().items():
            self.get_parameter(name).copy_(values)
        self.stored_start.copy_(self.start_from([torch.zeros_like(leaf) for leaf in self.leaves()]))

    def start_from(self, absolute: list[Tensor]) -> Tensor:
        """The buffer for a start at the values of parameters that had none."""
        raws = torch.stack([raw.detach().cpu().double() for raw in absolute])
        units = raws.new_tensor([self.absolute_unit(leaf) for leaf in self._maps])[:, None].expand_as(raws)
        return start.encoded(raws * units, units)

    def is_absolute(self, state_dict: dict[str, Any], prefix: str) -> bool | None:
        """Do the other buffers in a state dict say that its parameters have no start? ``None`` if they don't tell."""
        return None

    def upgraded(self, stored: dict[str, Any], table: Tensor) -> dict[str, Any]:
        """The whole numbers that came with parameters without a start, for the start that those have become."""
        return stored

    def upgrade(self, state_dict: dict[str, Any], prefix: str, version: int | None) -> None:
        keys, shape = [f"{prefix}raw_{leaf.name}" for leaf in self._maps], self.stored_start.shape[2:]
        raws: list[Any] = [state_dict.get(key) for key in keys]
        if not all(isinstance(raw, Tensor) and raw.shape == shape and not raw.is_meta for raw in raws):
            return
        absolute = self.is_absolute(state_dict, prefix)
        if absolute is None and prefix + "stored_start" not in state_dict:
            absolute = self._look_absolute(raws) if version is None else version == 1
        if absolute:
            table = self.start_from(raws)
            stored = {
                name: whole_numbers(state_dict[key]) for name in self.stored() if (key := prefix + name) in state_dict
            }
            for name, value in self.upgraded(stored, table).items():
                state_dict[prefix + name] = torch.tensor(value, device=raws[0].device)
            state_dict[prefix + "stored_start"] = table.to(raws[0].device)
            state_dict.update(zip(keys, map(torch.zeros_like, raws), strict=True))

    def before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        if (table := state_dict.get(prefix + "stored_start")) is not None and table.is_floating_point():
            if table.element_size() < 4:
                raise ValueError(
                    f"the state dict's {prefix}stored_start was cast to {table.dtype}, which detunes the filters; "
                    "cast only the tensors that are floating point"
                )
            state_dict[prefix + "stored_start"] = table.round().long()  # It is an average of several.
        super().before_loading(state_dict, prefix)

    def __setattr__(self, name: str, value: Any) -> None:
        """transformers sets what a folder has, and then what it lacks. Values without a start are absolute."""
        lacking = name == "stored_start" and was_blank(value) and self.stored_start.is_meta
        super().__setattr__(name, value)
        if lacking and any(not leaf.is_meta and leaf.any() for leaf in self.leaves()):
            self._upgrade_in_place(self.leaves())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "stored_start"):
            self._upgrade_in_place([_unpickled.setdefault(leaf, leaf.detach().clone()) for leaf in self.leaves()])
        if "stored_start" not in self._start:
            first = [self._start.pop(f"raw_{leaf.name}", None) for leaf in self._maps]
            rows = [torch.tensor(row, dtype=torch.float64, device="cpu") for row in first if row]
            self._start["stored_start"] = (self.start_from(rows) if rows else self.stored_start).tolist()

    def _upgrade_in_place(self, absolute: list[Tensor]) -> None:
        table = self.start_from(absolute)
        self.register_buffer("stored_start", table.to(absolute[0].device))
        for leaf in self.leaves():
            leaf.data = torch.zeros_like(leaf)
        self.restore(self.upgraded(self.stored(), table))
        self.mirror()

    def _look_absolute(self, raws: list[Tensor]) -> bool:
        """For a dict of parameters alone: are they closer to the constructor's values as such, than as changes?"""
        origins = start.decoded(torch.tensor(self._start["stored_start"], device="cpu"), torch.float64)[0]
        rows = zip(self._maps, (raw.detach().cpu().double() for raw in raws), origins, strict=True)
        nearer = [
            raw.abs() - (raw - origin / self.absolute_unit(leaf)).abs()
            for leaf, raw, origin in rows
            if leaf.scale != "free"
        ]
        return bool(torch.stack(nearer).sum() > 0)


def _start_at(values: Tensor, leaf: Leaf) -> Tensor:
    position = position_of(values, leaf)
    return start.encoded(position, unit_at(position, leaf))
