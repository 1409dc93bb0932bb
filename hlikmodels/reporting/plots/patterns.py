"""A picture of which values are missing."""

from typing import TYPE_CHECKING

import numpy as np

from hlikmodels._typing import Bools, Ints
from hlikmodels.reporting.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {"Observed": "#c9dcec", "Missing": "#b5402a"}


def plot_patterns(
    missing: Bools, counts: Ints, names: list[str], most: int, ax: "Axes | None"
) -> "Axes":
    """Draw a line of tiles for each of the first `most` patterns."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    shown, p = missing[:most], len(names)
    ax = canvas.axes(ax, 2 + 0.25 * len(shown), float(np.clip(2 + 0.3 * p, 5, 18)))
    colours = ListedColormap(list(_COLOURS.values()))
    ax.pcolormesh(shown, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=1)
    labels = [f"{name} ({gaps:,})" for name, gaps in zip(names, counts @ missing, strict=True)]
    ax.set_xticks(np.arange(p) + 0.5, labels, rotation=90, parse_math=False)
    ax.set_yticks(np.arange(len(shown)) + 0.5, [f"{count:,}" for count in counts[:most]])
    ax.set_ylim(len(shown), 0)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    rest = f"\n({counts[most:].sum():,} more in rarer patterns)" if len(counts) > most else ""
    canvas.label(ax, "Column (values missing)", "Rows" + rest)
    patches = [Patch(color=colour) for colour in _COLOURS.values()]
    canvas.legend_above(ax, patches, list(_COLOURS))
    return ax
