"""Where a group of filters keeps its coefficients."""

from ..sections import GRAIN

MOST = 20  # sections in a cascade
CHUNK = 4 * GRAIN  # samples per turn of the oscillator

# A group's coefficients are rows of one value per lane.
POLES = 0
WEIGHTS = POLES + MOST  # three sets of MOST: the envelope, its slope in the order, and its slope in the decay
IMAGINARY = 3 * MOST  # from a weight to its imaginary part, which only a chirp has
TURN = WEIGHTS + 6 * MOST  # cos and sin of omega * CHUNK
SCALE = TURN + 2  # the factor on the input
WAVE = SCALE + 1  # scale * exp(-i omega j) for each j in a chunk, as pairs of rows
ROWS = WAVE + 2 * CHUNK
