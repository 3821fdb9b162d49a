"""A bank as the arrays that :mod:`filterbank.drawing` takes. Matplotlib is loaded only when something is drawn."""

from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

if TYPE_CHECKING:
    from ..drawing.pictures import BankArrays


def as_numpy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()


def arrays(bank: Any) -> "BankArrays":
    from ..drawing.pictures import BankArrays

    centres, periods = bank.center_freq, bank.period(bank.physical()["center_freq"])
    return BankArrays(bank.sample_rate, as_numpy(centres), as_numpy(bank.kernels()), as_numpy(periods))


def html(bank: Any) -> str:
    """Its description, its responses and a table of its quantities."""
    return f'{picture(bank)}<div style="max-height:18em;overflow:auto">{table(bank)}</div>'


def picture(bank: Any) -> str:
    from ..drawing import page, pictures

    image = page.image(pictures.responses(arrays(bank)), "Impulse and frequency responses")
    return page.paragraph(bank.extra_repr()) + image


def table(bank: Any) -> str:
    from ..drawing import page

    columns = [getattr(bank, name).tolist() for name in bank.quantities]
    header = ["Filter", *(quantity.heading for quantity in bank.quantities.values())]
    return page.table(header, zip(range(bank.n_filters), *columns, strict=True))
