"""Pieces of self-contained HTML. All text that goes in is escaped."""

import base64
import html
import io
import wave
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

_STYLE = """body{font:15px/1.5 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em;color:#222}
table{border-collapse:collapse}td,th{padding:.15em .9em;text-align:right;border-bottom:1px solid #ddd}
td:first-child,th:first-child{text-align:left;overflow-wrap:anywhere}figure{display:inline-block;margin:0 1em .5em 0}"""


def paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def number(value: float) -> str:
    return f"{value:.{5 if abs(value) >= 1e4 else 4}g}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        cells = ["" if cell is None else cell for cell in cells]
        texts = (number(cell) if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = line("th", header) + "".join(line("td", row) for row in rows)
    return f'<div style="overflow-x:auto"><table>{body}</table></div>'


def image(figure: Figure, description: str) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" style="max-width:100%" src="data:image/png;base64,{data}">'


def player(caption: str, audio: np.ndarray, sample_rate: int) -> str:
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        file.writeframes((audio * 32767).round().astype(np.int16).tobytes())
    source = f"data:audio/wav;base64,{base64.b64encode(sound.getvalue()).decode()}"
    return f'<figure><figcaption>{html.escape(caption)}</figcaption><audio controls src="{source}"></audio></figure>'


def document(title: str, sections: Mapping[str, str]) -> str:
    """A whole page, from headings and their HTML. An empty section is left out."""
    title = html.escape(title)
    body = "".join(f"<h2>{html.escape(heading)}</h2>{content}" for heading, content in sections.items() if content)
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{title}</title><style>{_STYLE}</style>"
    return f'<!doctype html><html lang="en"><head>{head}</head><body><h1>{title}</h1>{body}</body></html>'
