"""A classifier's confusion matrix, as a table."""

import collections
import html
from collections.abc import Sequence

from . import page

_MOST = 60  # classes; past that, a matrix is too large to read
_STYLE = "padding:.1em .35em;text-align:center;font-size:13px"


def section(classes: Sequence[str], pairs: Sequence[Sequence[int]]) -> str:
    """From each file's label and the classifier's guess, both as indices."""
    counts = collections.Counter((label, guess) for label, guess in pairs)
    if len(classes) > _MOST:
        wrong = [(classes[label], classes[guess], n) for (label, guess), n in counts.most_common() if label != guess]
        return page.paragraph("The commonest mistakes on the held-out files.") + page.table(
            ["Label", "Taken for", "Files"], wrong[:_MOST]
        )
    totals = collections.Counter(label for label, _ in pairs)
    short = max(map(len, classes)) <= 3  # Such names head the columns themselves, and longer ones go by number.

    def cell(label: int, guess: int) -> str:
        count, colour = counts[label, guess], "31,119,180" if label == guess else "214,39,40"
        shade = 0.6 * count / max(totals[label], 1)
        return f'<td style="{_STYLE};background:rgba({colour},{shade:.2f})">{count or ""}</td>'

    def row(label: int) -> str:
        cells = "".join(cell(label, guess) for guess in range(len(classes)))
        return f"<tr><td>{'' if short else f'{label + 1}. '}{html.escape(classes[label])}</td>{cells}</tr>"

    names = enumerate(map(html.escape, classes), 1)
    head = "".join(f'<th style="{_STYLE}" title="{name}">{name if short else k}</th>' for k, name in names)
    note = "The held-out files at the best step: a row for each label, and a column for each class it was taken for."
    return f"{page.paragraph(note)}<table><tr><th>Label</th>{head}</tr>{''.join(map(row, range(len(classes))))}</table>"
