"""A device that computes real values on the CPU, and refuses what Apple's MPS would.

Importing this takes torch's one slot for a private device, for good. Run it as the `filterbank` command, with each
command's arguments as a JSON list: python tests/stand_in.py '["fit", ...]' ...
"""

import json
import sys
import traceback
from pathlib import Path

import torch
import torchgen
import yaml
from lightning.fabric.utilities import apply_func
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import _pytree as tree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend(rename="standin")
DEVICE, aten = torch.device("standin", 0), torch.ops.aten
ran = set()
torch.standin.get_amp_supported_dtype = lambda: [torch.float16]
torch.autograd.set_multithreading_enabled(False)
apply_func._BLOCKING_DEVICE_TYPES += (DEVICE.type,)  # Lightning lists MPS there.


def lacking_on_mps():
    """From the installed torch's own table of kernels."""
    text = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text()
    table = {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}

    def runs(entry):
        keys = {key.strip() for line in entry.get("dispatch", ()) for key in line.split(",")}
        if "MPS" in keys or any(key.startswith("Composite") for key in keys):
            return True
        return runs(table[entry["structured_delegate"]]) if "structured_delegate" in entry else not keys

    return {f"aten::{name}" for name, entry in table.items() if not runs(entry)}


LACKING = lacking_on_mps() - {"aten::_copy_from"} | {"aten::_assert_async", "aten::_assert_async.msg"}  # as in 2.11
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
COPIES = aten._to_copy, aten.copy_, aten._copy_from
MAY_MIX = *COPIES, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        with torch.inference_mode(inner.is_inference()):
            made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=DEVICE, **layout)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        try:
            return compute(function, *args, **kwargs or {})
        except Exception:
            traceback.print_exc()  # Inside backward, an error ends the process without a word.
            raise

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    def __repr__(self):
        return f"OnDevice({self.inner!r})"

    def tolist(self):
        return self.inner.tolist()


def compute(function, *args, **kwargs):
    name, leaves = function.name(), tree.tree_leaves((args, kwargs))
    tensors, here = [x for x in leaves if torch.is_tensor(x)], kwargs.get("device") or DEVICE
    ran.add(name)
    if function.has_kernel_for_dispatch_key(COMPOSITE):
        return function._op_dk(COMPOSITE, *args, **kwargs)
    if name in LACKING:
        raise NotImplementedError(f"{name} is not implemented for MPS")
    if function.namespace == "aten" and function.overloadpacket not in MAY_MIX:
        if any(not isinstance(x, OnDevice) and x.dim() for x in tensors):
            raise RuntimeError(f"{name} was given tensors on two devices")
    elif function.overloadpacket in COPIES and (kwargs.get("non_blocking") or args[2:] == (True,)):
        raise RuntimeError("a non-blocking copy may read memory that has been freed")
    if function.namespace == "filterbank":  # Its body is ours, and is plain torch on a device.
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
        return function.redispatch(keys, *args, **kwargs)
    given = {id(x.inner): x for x in tensors if isinstance(x, OnDevice)} | {id(x): x for x in tensors}
    args, kwargs = tree.tree_map_only(OnDevice, lambda x: x.inner, (args, kwargs))
    if function.overloadpacket is aten._copy_from:
        function, args = aten.copy_.default, args[1::-1]
    out = function(*args, **kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {}))

    def placed(x):
        if x.dtype in (torch.float64, torch.complex128):
            raise TypeError(f"{name} gives {x.dtype}, which MPS does not have")
        if id(x) in given and function._schema.is_mutable:
            return given[id(x)]
        return x if here.type == "cpu" else OnDevice(x.resolve_conj().resolve_neg())

    return tree.tree_map_only(torch.Tensor, placed, out)


LIBRARY = torch.library.Library("aten", "IMPL")
for _op in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step, aten._copy_from.default):
    LIBRARY.impl(_op, lambda *args, op=_op, **kwargs: compute(op, *args, **kwargs), "PrivateUse1")


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class Strategy(SingleDeviceStrategy):
    def __init__(self):
        super().__init__(DEVICE)


def refusals():
    x, found = torch.ones(2, 2, device=DEVICE), []
    for call in (
        lambda: x + torch.ones(2),
        lambda: x.double(),
        lambda: x.to("cpu", torch.float64),
        lambda: torch._assert_async(x.all()),
        lambda: torch.linalg.ldl_factor(x),
        lambda: torch.ones(2).to(DEVICE, non_blocking=True),
    ):
        try:
            call()
        except (RuntimeError, TypeError) as error:
            found.append(str(error))
    return found


def layers():
    """The worst error of the layers and the functions on the device, beside the CPU."""
    import copy

    from helpers import error, results, uneven_bank, uneven_chirps

    import filterbank as fb

    def everything(bank, x):
        time, place = torch.arange(0, 600, 20), bank.device
        events = fb.Events(time.to(place), (time // 20 % 5).to(place), x[0, :30].detach())
        front, made = fb.Cochleagram(bank, hop_length=20, align=True), fb.Synthesis(bank)(events, length=600)
        calls = (
            lambda x: front(x, torch.tensor([600, 333])),
            lambda x: fb.Cepstrum(5, 3)(fb.HairCell(8000, order=2)(fb.Analysis(bank)(x))),
            lambda x: fb.Equalizer(bank, hop_length=20, delay=30)(x, front(x)),
        )
        start = copy.deepcopy(bank).freeze().unfreeze("gain")
        return [
            *(part for call in calls for part in results(call, x, [bank.raw_order])),
            fb.matching_pursuit(bank, made.detach(), 5).amplitude,
            fb.identify(start, events, 2 * made.detach())[0].gain,
        ]

    x, worst = torch.randn(2, 600, generator=torch.Generator().manual_seed(0)), 0.0
    for bank in (uneven_bank(), uneven_chirps()):
        pairs = zip(everything(copy.deepcopy(bank).to(DEVICE), x.to(DEVICE)), everything(bank, x), strict=True)
        worst = max(worst, *(error(a, b) for a, b in pairs))
    return worst


if __name__ == "__main__":
    from filterbank.cli import main
    from filterbank.training.callbacks.finish import Finish

    sys.modules["stand_in"] = sys.modules["__main__"]
    write = Finish._write_report  # It takes seconds, so only the resumed run draws one.
    Finish._write_report = lambda own, outcome: outcome.task.trainer.ckpt_path and write(own, outcome)
    commands, sys.argv[1:] = sys.argv[1:], []
    for words in commands:
        assert (
            main(
                [
                    *json.loads(words),
                    "--trainer.accelerator",
                    '{"class_path": "stand_in.Accelerator"}',
                    "--trainer.strategy",
                    '{"class_path": "stand_in.Strategy"}',
                ]
            )
            == 0
        )
    print(json.dumps({"ran": sorted(ran), "refusals": refusals(), "layers": layers()}))
