"""Each subject's start-stop rows in order of time, and the faults that they can have."""

import numpy as np

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.formula.rows import Grouping
from hlikmodels.formula.values import first_few


class SubjectRows:
    """Rows at risk over (start, stop]. A subject's rows in different `blocks` are kept apart.

    Attributes
    ----------
    before, after : ndarray
        The positions of the rows in each pair of a subject's successive ones.
    """

    def __init__(
        self, subjects: Grouping, start: Floats, stop: Floats, blocks: Ints | None = None
    ) -> None:
        self.subjects, self.start, self.stop = subjects, start, stop
        owner = subjects.codes.astype(np.int64)
        owner = owner if blocks is None else owner * (blocks.max() + 1) + blocks
        same, order = owner[1:] == owner[:-1], np.arange(len(owner))
        # Rows mostly come in order already, though the subjects need not.
        stretches = len(owner) - same.sum()
        if (start[1:] < start[:-1])[same].any() or stretches > len(subjects.levels):
            order = np.lexsort((start, owner))
            same = np.diff(owner[order]) == 0
        self.before, self.after = order[:-1][same], order[1:][same]

    @property
    def gaps(self) -> Floats:
        """The time between the rows of each pair; negative where they overlap."""
        return self.start[self.after] - self.stop[self.before]

    def marking(self, rows: Ints) -> Bools:
        marks = np.zeros(len(self.stop), bool)
        marks[rows] = True
        return marks

    def refuse_overlaps(self) -> None:
        self._refuse(self.gaps < 0, "overlap", "Correct the times, or drop a row that is repeated.")

    def refuse_gaps(self, advice: str) -> None:
        self._refuse(self.gaps > 0, "leave a gap", advice)

    def refuse_rows_after(self, final: Bools, what: str) -> None:
        """Raise if a row follows one that is `final`, by ending in `what`, such as "death"."""
        advice = "Correct the status, or drop the later rows."
        self._refuse(final[self.before], f"go on after {what}", advice)

    def _refuse(self, faulty: Bools, fault: str, advice: str) -> None:
        if not faulty.any():
            return
        pair = self.before[faulty][0], self.after[faulty][0]
        first, second = (f"({self.start[k]:.10g}, {self.stop[k]:.10g}]" for k in pair)
        codes, levels = self.subjects.codes, self.subjects.levels
        others = np.setdiff1d(codes[self.before[faulty]], codes[pair[0]])
        more = f" So do those of {first_few(levels[others])}." if len(others) else ""
        raise ValueError(
            f"The rows of {self.subjects.name} = {first_few(levels[[codes[pair[0]]]])} {fault}: "
            f"{first} is followed by {second}.{more} {advice}"
        )
