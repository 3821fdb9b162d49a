"""Triton kernels. They are imported on first use, so Triton stays optional.

Offsets into tensors are 64-bit. Only positions within one tile, or within one filter's taps, are 32-bit.
"""
