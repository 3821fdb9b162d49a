"""Seeing which of torch's operations a call runs."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Seen(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.largest, self.products = 0, set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **kwargs or {})
        self.largest = max(self.largest, out.numel() if torch.is_tensor(out) else 0)
        if function.overloadpacket.__name__ in ("mm", "bmm", "addmm", "convolution"):
            self.products.add(out.dtype)
        return out
