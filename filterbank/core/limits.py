"""Size limits, far above real use. Each is checked before anything of that size is allocated."""

FILTERS = 4096
TAPS = 2**20
STRIDE = 2**12  # The inverse solves a system this wide at each frequency.
BANK_TAPS = 2**26  # filters x taps
SAMPLE_RATE = 2_000_000
EVENTS = 50_000_000
MASKED_WEIGHT = 2**28  # filters x filters x taps
PURSUIT_TABLE = 2**29  # entries in the Gram table, and in one recording's correlations
AUDIO_SAMPLES = 2**31  # per channel, as a header claims them or as resampling would make them
RENDER_SAMPLES = 2**30  # as many as a float WAV file holds
BANK_FILE_BYTES = 2**24
TABLE_FILE_BYTES = 2**31


def enforce(what: str, size: int, limit: int, cure: str) -> int:
    """``size``, unless it is over ``limit``."""
    if size > limit:
        raise ValueError(f"{what} is {size:,}, over the limit of {limit:,}; {cure}")
    return size
