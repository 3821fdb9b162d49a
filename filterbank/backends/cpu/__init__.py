"""Support for Numba kernels. It is imported on first use, so ``import filterbank`` does not load Numba."""
