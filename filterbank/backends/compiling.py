"""What only ``torch.compile`` needs. Importing this loads the compiler, which is slow, so eager calls never do."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.assume_constant_result
def constant(question: Callable[..., bool], *arguments: Any) -> bool:
    """Ask now, without tracing the question, and build the answer into the graph."""
    return question(*arguments)
