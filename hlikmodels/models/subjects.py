"""The subjects of a Cox model whose start-stop rows a cluster or a frailty joins into histories."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hlikmodels._typing import Ints
from hlikmodels.formula import Design, Grouping
from hlikmodels.formula.subjects import SubjectRows
from hlikmodels.formula.values import first_few
from hlikmodels.inference.nonparametric.histories import Histories
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.reporting.formatting import count
from hlikmodels.results.cox import codes_of


def subjects_of(design: Design) -> Grouping | None:
    """Return the grouping whose rows follow one another, as a centre's or a family's do not."""
    whole = (each for each in _candidates(design) if not len(_overlapping(design, each)))
    return next((each for each in whole if _are_histories(design, each)), None)


def doubt_overlaps(design: Design) -> Design:
    """Name the few subjects who are twice in a risk set; they could also be twins in a family."""
    for each in _candidates(design):
        if len(codes := _overlapping(design, each)) and _are_histories(design, each):
            named = f"{each.name} = {first_few(each.levels[codes])}"
            mentions = {**design.source.mentions, named: count(len(codes), "level")}
            return replace(design, source=replace(design.source, mentions=mentions)).doubted(
                f"The rows of each {each.name} follow one another in time, but overlap in {named}. "
                f"If {each.name} names subjects, such time at risk counts twice: correct the times,"
                " or drop a row that is repeated."
            )
    return design


def _overlapping(design: Design, grouping: Grouping) -> Ints:
    ends = design.survival
    assert ends.start is not None
    rows = SubjectRows(grouping, ends.start, ends.stop, codes_of(design.strata))
    return np.unique(grouping.codes[rows.before[rows.gaps < 0]])


def _candidates(design: Design) -> Iterator[Grouping]:
    if not design.has_rows or (start := design.survival.start) is None:
        return
    stop = design.survival.stop
    # A subject's time at risk is at most the whole span, which spares a sort for most other groups.
    fewest = np.sum(stop - start) / (2 * (stop.max() - start.min()))
    for each in filter(None, [design.cluster, *(term.group for term in design.random)]):
        if fewest < len(each.levels) < len(stop):
            yield each


def _are_histories(design: Design, grouping: Grouping) -> bool:
    ends, size = design.survival, len(design.kept)
    sample = SurvivalSample(ends.stop, ends.status, np.ones(size), ends.start, grouping.codes)
    return Histories.of(sample, np.zeros(size, np.intp)) is not None
