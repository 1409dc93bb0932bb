"""The probabilities of some states, stacked."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes
from hlikmodels.reporting.plots import axes_for, legend, name_axes

_ACROSS = 3  # panels


def plot_stacked(panels: Mapping[str, pd.DataFrame], xlabel: str, ax: Axes | None) -> Axes:
    """Draw each panel: a table by time, with a column for each state. The last lies lowest."""
    if len(panels) == 1:
        axes = [axes_for(ax)]
    elif ax is not None:
        raise ValueError(f"There are {len(panels)} panels, and ax= has room for one.")
    else:
        import matplotlib.pyplot as plt

        down, across = -(-len(panels) // _ACROSS), min(len(panels), _ACROSS)
        size = 1.4 + 3.2 * across, 0.4 + 3.2 * down
        grid = plt.subplots(down, across, sharey=True, figsize=size, layout="constrained")[1]
        axes = list(np.ravel(grid))
        while len(axes) > len(panels):
            axes.pop().remove()
    for own, (title, table) in zip(axes, panels.items(), strict=True):
        colours = [f"C{k}" for k in range(table.shape[1])][::-1]
        areas = own.stackplot(table.index, table.to_numpy().T[::-1], step="post", colors=colours)
        own.margins(x=0)
        own.set_ylim(0, 1)
        own.set_title(title, parse_math=False)
        name_axes(own, xlabel, "Probability" * (axes.index(own) % _ACROSS == 0))
    last = axes[min(len(axes), _ACROSS) - 1]
    legend(last, areas[::-1], list(table.columns), loc="upper left", bbox_to_anchor=(1, 1))
    return axes[0]
