"""The sizes at which an FFT is quick."""


def fft_size(least: int, factors: list[int]) -> int:
    """The smallest even size from ``least`` up that is one of the factors times a power of two.

    >>> fft_size(1025, [1]), fft_size(1025, [1, 3, 5]), fft_size(1, [3])
    (2048, 1280, 6)
    """
    sizes: list[int] = []
    for size in factors:
        while size < least or size % 2 == 1:
            size *= 2
        sizes.append(size)
    return min(sizes)
