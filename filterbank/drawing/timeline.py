"""Which class is heard when."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

_ROWS, _OTHER = 40, "0.25"


def timeline(recordings: Mapping[str, Sequence[tuple[float, float, str]]]) -> Figure:
    """A row for each of the longest recordings, from its windows' starts, ends and labels. Silence has none."""
    names = sorted(sorted(recordings, key=lambda name: -recordings[name][-1][1])[:_ROWS])
    counts = collections.Counter(label for name in names for *_, label in recordings[name] if label)
    palette = [colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2)) if k not in (14, 15)]  # no greys
    colours = dict(zip(sorted(label for label, _ in counts.most_common(len(palette))), palette, strict=False))
    keys = {**colours, **({"other classes": _OTHER} if len(counts) > len(colours) else {})}
    figure = Figure((11, max(1.3 + 0.28 * len(names), 0.8 + 0.22 * len(keys))), layout="constrained")
    ax, longest = figure.subplots(), max(recordings[name][-1][1] for name in names)
    unit, seconds = ("min", 60) if longest > 300 else ("s", 1)
    for row, name in enumerate(names):
        runs = [list(run) for _, run in itertools.groupby(recordings[name], lambda window: window[2])]
        bars = [(run[0][0] / seconds, (run[-1][1] - run[0][0]) / seconds) for run in runs]
        ax.broken_barh(
            bars, (row - 0.4, 0.8), color=[colours.get(x, _OTHER) if (x := r[0][2]) else "0.92" for r in runs]
        )
    ax.set_yticks(range(len(names)), map(_shown, names), fontsize="small", parse_math=False)
    ax.set(xlabel=f"Time ({unit})", xlim=(0, longest / seconds), ylim=(len(names) - 0.5, -0.5))
    if len(names) < len(recordings):
        ax.set_title(f"The {len(names)} longest of {len(recordings)} recordings", loc="right", fontsize="small")
    patches, labels = [Patch(color=colour) for colour in (*keys.values(), "0.92")], [*map(_shown, keys), "silence"]
    for text in figure.legend(patches, labels, loc="outside right upper", fontsize="small", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def _shown(text: str) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= 40 else "..." + text[-37:]
