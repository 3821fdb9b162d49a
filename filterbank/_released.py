"""Module paths of earlier releases. Pickles name them, and programs import from them."""

import sys

from .algorithms import identification, inversion, pursuit
from .core import events, scales
from .layers import detach

MOVED = {
    module.__name__.rpartition(".")[2]: module
    for module in (detach, events, identification, inversion, pursuit, scales)
}
sys.modules.update({f"{__package__}.{name}": module for name, module in MOVED.items()})
