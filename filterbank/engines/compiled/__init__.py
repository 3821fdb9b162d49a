"""Numba kernels for the CPU. They are imported on first use, so ``import filterbank`` does not load Numba."""
