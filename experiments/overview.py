"""Draw the picture at the top of the README: python -m experiments.overview"""

from matplotlib.figure import Figure

import filterbank

if __name__ == "__main__":
    audio, rate = filterbank.io.load_audio("data/speech/synthetic-0.flac")
    figure = Figure((10, 2.7), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    filterbank.plot.cochleagram(filterbank.Gammatone(rate), audio[: 3 * rate], left)
    filterbank.plot.impulse_responses(filterbank.Gammatone(rate), right, most=9)
    figure.savefig("docs/overview.png", dpi=90)
