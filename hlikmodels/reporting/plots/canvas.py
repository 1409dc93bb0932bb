"""What every plot shares: axes, and labels that are never read as mathtext."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes(ax: "Axes | None", height: float = 4.2, width: float = 6.8) -> "Axes":
    """Return `ax`, or the axes of a new figure of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(ax: "Axes", x: str, y: str) -> None:
    """Name both axes."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def legend(ax: "Axes", handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """Add a legend that shows `labels` as they are, dollars and leading underscores included.

    It keeps the entries of any earlier plot on the same axes.
    """
    if (earlier := ax.get_legend()) is not None:
        handles = [*earlier.legend_handles, *handles]
        labels = [*(text.get_text() for text in earlier.get_texts()), *labels]
    box = ax.legend(handles, [" "] * len(handles), frameon=False, **options)
    for text, content in zip(box.get_texts(), labels, strict=True):
        text.set(text=content, parse_math=False)


def legend_above(ax: "Axes", handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Add a legend of one line over the axes."""
    legend(ax, handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(labels))
