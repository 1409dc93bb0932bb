"""One progress bar, for the outermost loop, which appears only once the loop has proved long."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

Item = TypeVar("Item")

QUIET_SECONDS = 2.0


class _Bar:
    """Counts steps, and pays for tqdm only when there is something to show."""

    def __init__(self, label: str | None, total: int | None) -> None:
        self.label, self.total, self.done = label, total, 0
        self.deadline = monotonic() + QUIET_SECONDS
        self.shown: tqdm | None = None

    def advance(self, steps: int) -> None:
        self.done += steps
        if self.shown is not None:
            self.shown.update(steps)
        elif self.label is not None and monotonic() >= self.deadline:
            from tqdm import tqdm

            self.shown = tqdm(None, self.label, self.total, False, miniters=0, initial=self.done)


_outermost: ContextVar[_Bar | None] = ContextVar("outermost", default=None)


@contextmanager
def counting(label: str | None, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Give a function that counts the steps of a job on standard error; silently without `label`.

    A job within another has no bar of its own: its steps keep the clock of the outer one running.
    """
    if (outer := _outermost.get()) is not None:
        yield lambda steps: outer.advance(0)
        return
    bar = _Bar(label, total)
    try:
        _outermost.set(bar)
        yield bar.advance
    finally:
        _outermost.set(None)
        if bar.shown is not None:
            bar.shown.close()


def progress(items: Iterable[Item], label: str) -> Iterator[Item]:
    """Yield `items`, counting each as a step."""
    with counting(label, len(items) if isinstance(items, Sized) else None) as advance:
        for item in items:
            yield item
            advance(1)
