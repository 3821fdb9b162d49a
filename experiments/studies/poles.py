"""Search for the places of the cascade's poles: python -m experiments.studies.poles [close | fast] [SECTIONS...]

It looks for the numbers of `Poles` under which the most filters pass with these few sections, over orders from 1.2 to
6.5 and bandwidths from narrow to wide. The errors are those of the package's own fit.
"""

import argparse
import itertools

import numpy as np
from scipy import optimize, special

from filterbank.ops.energy.cpu.fit import fit_filters, workspace
from filterbank.ops.energy.cpu.table import ROWS
from filterbank.ops.energy.sections import CLOSE, FAST, Fit, Poles
from filterbank.ops.taps.cpu import logs

from ..shared.measure import table

ORDERS, DECAYS = np.arange(1.2, 6.55, 0.1), (0.02, 0.08, 0.35)
BOUNDS = Poles((0.005, 0.3), (0.8, 2.2), (-0.2, 0.3), (0.85, 1.0), (-1.5, 1.5), (0, 1), (0.05, 2))


def errors(fit: Fit, sections: int) -> np.ndarray:
    """``(orders, decays)`` errors as multiples of the tolerance; infinite where there are too few sections to try."""
    shape = np.array([(order, decay, 1.0) for order, decay in itertools.product(ORDERS, DECAYS)]).T.copy()
    count = shape.shape[1]
    rows, found = np.zeros((count, ROWS), np.float32), np.full(count, np.inf)
    used, memory = np.zeros((2, count), np.int64)
    fit_filters(
        rows, used, memory, found, shape, logs(4096), 10**4, np.array([sections]), fit, 0, 1, workspace(4096), ()
    )
    return found.reshape(len(ORDERS), -1) / fit.tolerance


def cost(fit: Fit, counts: list[int]) -> float:
    """The share of tries that fail, smoothed so that a search can follow it, and so that a wide margin counts."""
    return float(np.mean([special.expit(3 * np.log(errors(fit, sections))) for sections in counts]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("accuracy", choices=("close", "fast"), nargs="?", default="fast")
    parser.add_argument("sections", type=int, nargs="*")
    options = parser.parse_args()
    accuracy = FAST if options.accuracy == "fast" else CLOSE
    fit, counts = accuracy.fit, options.sections or [count for count in accuracy.counts if count <= 8]

    def fitted(values: np.ndarray) -> Fit:
        return fit._replace(poles=Poles(*map(float, values)))

    best = optimize.differential_evolution(
        lambda values: cost(fitted(values), counts), BOUNDS, maxiter=30, popsize=6, tol=1e-3, polish=False, seed=0
    )
    found = fitted(best.x.round(3))
    rows = (
        [name, *(f"{(errors(law, count) <= 1).mean():.0%}" for count in counts), law.poles]
        for name, law in (("now", fit), ("found", found))
    )
    table("Filters that pass", ["", *(f"{count} sections" for count in counts), "poles"], rows)


if __name__ == "__main__":
    main()
