"""The subjects of a Cox model whose start-stop rows a cluster or a frailty joins into histories."""

from collections.abc import Iterator

import numpy as np

from hlikmodels.formula import Design, Grouping
from hlikmodels.formula.subjects import SubjectRows
from hlikmodels.inference.nonparametric.histories import Histories
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.results.cox import codes_of


def subjects_of(design: Design) -> Grouping | None:
    """Return the grouping whose rows follow one another, as a centre's or a family's do not."""
    return next((each for each in _candidates(design) if _are_subjects(design, each)), None)


def refuse_overlaps(design: Design) -> None:
    """Raise if some subject would be twice in one risk set."""
    ends, strata = design.survival, codes_of(design.strata)
    for each in _candidates(design):
        assert ends.start is not None
        rows = SubjectRows(each, ends.start, ends.stop, strata)
        if (rows.gaps < 0).any() and _are_subjects(design, each):
            rows.refuse_overlaps()


def _candidates(design: Design) -> Iterator[Grouping]:
    if not design.has_rows or (start := design.survival.start) is None:
        return
    stop = design.survival.stop
    # A subject's time at risk is at most the whole span, which spares a sort for most other groups.
    fewest = np.sum(stop - start) / (2 * (stop.max() - start.min()))
    for each in filter(None, [design.cluster, *(term.group for term in design.random)]):
        if fewest < len(each.levels) < len(stop):
            yield each


def _are_subjects(design: Design, grouping: Grouping) -> bool:
    ends, size = design.survival, len(design.kept)
    sample = SurvivalSample(ends.stop, ends.status, np.ones(size), ends.start, grouping.codes)
    return Histories.of(sample, np.zeros(size, np.intp)) is not None
