"""Seeded tasks, run through joblib."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from io import StringIO
from numbers import Integral
from typing import Any, Generic, TypeVar

import numpy as np

from hlikmodels._progress import counting

Item = TypeVar("Item")
Value = TypeVar("Value")

MOST_TASKS = 10_000_000
_BATCHES_PER_WORKER = 16  # few enough to ship the data cheaply, enough to balance the load
_BATCHES_ALONE = 100  # each a step of the progress bar


@dataclass(frozen=True)
class Attempts(Generic[Value]):
    """By position, the `values` of tasks that ended, and the `failures` of those that raised."""

    values: dict[int, Value]
    failures: dict[int, str]

    def __len__(self) -> int:
        return len(self.values) + len(self.failures)

    def all(self) -> list[Value]:
        """Return the values in order, or raise the first failure as a ValueError."""
        for reason in self.failures.values():
            raise ValueError(reason.removeprefix("ValueError: "))
        return list(self.values.values())


def reason_for(error: Exception) -> str:
    """Give an error's type and text."""
    return f"{type(error).__name__}: {error}"


def try_tasks(
    task: Callable[[Item, np.random.Generator], Value],
    items: Sequence[Item],
    *,
    n_jobs: int | None = None,
    rng: Any = None,
    label: str = "",
) -> Attempts[Value]:
    """Run ``task(item, generator)`` for each item.

    A task's generator depends on `rng` and the item's position alone, so the values are the same
    for any number of workers. ``n_jobs=None`` is one worker, or what an enclosing
    ``joblib.parallel_config`` says. A long job shows a progress bar named `label`.
    """
    from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
    from joblib.parallel import get_active_backend

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of workers, or -1 for all cores: {n_jobs!r}.")
    entropy = np.random.default_rng(rng).integers(2**63, size=2).tolist()
    workers = effective_n_jobs(n_jobs)
    size = max(1, len(items) // (_BATCHES_ALONE if workers == 1 else _BATCHES_PER_WORKER * workers))
    lazy = get_active_backend()[0].supports_return_generator
    if not lazy:  # the multiprocessing backend, which cannot send a closure either
        task = wrap_non_picklable_objects(task, keep_wrapper=False)
    found: Attempts[Value] = Attempts({}, {})
    with ExitStack() as stack:
        if workers > 1:
            _stand_in_for_missing_streams(stack)
        # Dask would scatter large arguments, and lose them with a worker; a partial travels whole.
        batches = Parallel(n_jobs, return_as="generator" if lazy else "list", batch_size=1)(
            delayed(partial(_run_batch, task, items[span], span.start, entropy))()
            for span in _spans(len(items), size)
        )
        if lazy:  # closing the generator stops the workers, also after Ctrl-C
            stack.enter_context(closing(batches))
        advance = stack.enter_context(counting(label, len(items)))
        for batch in batches:
            found.values.update(batch.values)
            found.failures.update(batch.failures)
            advance(len(batch))
    return found


def _stand_in_for_missing_streams(stack: ExitStack) -> None:
    """Let joblib start workers from a windowed program or a service, which has no console."""
    if sys.stdout is None:
        stack.enter_context(redirect_stdout(StringIO()))
    if sys.stderr is None:
        stack.enter_context(redirect_stderr(StringIO()))
        # Unless this is set, a worker turns on the fault handler, which needs standard error.
        os.environ.setdefault("PYTHONFAULTHANDLER", "")


def _spans(count: int, size: int) -> Iterator[slice]:
    """Cut `count` items into batches that grow to `size`, so that progress shows early."""
    start = 0
    while start < count:
        stop = start + min(start + 1, size)
        yield slice(start, stop)
        start = stop


def _run_batch(
    task: Callable[[Item, np.random.Generator], Value],
    items: Sequence[Item],
    first: int,
    entropy: list[int],
) -> Attempts[Value]:
    found: Attempts[Value] = Attempts({}, {})
    with counting(None):  # a worker draws no bar of its own
        for position, item in enumerate(items, first):
            rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(position,)))
            try:
                found.values[position] = task(item, rng)
            except Exception as error:
                found.failures[position] = reason_for(error)
    return found
