"""Multi-state models: a Cox model for each transition between some states."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hlikmodels._arguments import choice
from hlikmodels.engine.spec import Spec
from hlikmodels.formula import Design
from hlikmodels.formula.blocks import CauseFormulas
from hlikmodels.formula.build import option_column
from hlikmodels.formula.courses import INITIAL, CourseReader
from hlikmodels.formula.term_options import TermOptions
from hlikmodels.formula.times import merge_near_ties
from hlikmodels.models.causes import doubt_censoring
from hlikmodels.models.cox import follow_up_of
from hlikmodels.models.descriptions.multistate import MultiStateDescriber
from hlikmodels.models.penalised import PenaltySearch
from hlikmodels.models.penalty_arguments import PenaltyWeights
from hlikmodels.models.stacked import StackedCox
from hlikmodels.models.transitions import Transitions, courses_of
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.multistate import MultiStateFrailtyResults, MultiStateResults
from hlikmodels.results.prediction.states import StateRequests
from hlikmodels.results.simulation.schemes import Scheme, regression_scheme


def _resampling(labelled: LabelledFit) -> Scheme[Spec]:
    obstacle = (
        "a new course would have other rows than the data, whose covariates are unknown. Use "
        "bootstrap(), which draws whole subjects"
    )
    return replace(regression_scheme(labelled), draws=None, obstacle=obstacle)


class MultiState(StackedCox):
    """Proportional hazards for each transition between some states, with or without frailties.

    Parameters
    ----------
    formula : str
        Such as ``"Surv(start, stop, to) ~ age + sex"``, where `to` is the state that a row ends in,
        or censoring if it ends in none. ``strata()``, ``offset()``, ``cluster()`` and random terms
        work as in `CoxPH`. ``~ 1`` and ``~ strata(group)`` give Aalen and Johansen's estimate.
    data : DataFrame
        Each subject's rows must join end to end, but may come in any order.
    id : str
        The column that names the subjects.
    initial : optional
        The state in which all subjects begin. By default it is one of its own, called "entry".
    state : str, optional
        In place of that, a column with the state that each row is in.
    absorbing : optional
        The states that no row may follow. By default those that are named like "dead", and those in
        which the rows end for most who reach them.
    transitions : list, optional
        Those that are possible, in order, as in ``["entry -> ill", ("ill", "dead")]``. By default
        those that occur. In the next options, "-> dead" names all into a state, and "ill ->" all
        out of one.
    formulas : dict, optional
        For some transitions, the covariates that replace the formula's own, as in
        ``{"ill -> dead": "~ age"}``. A dot stands for those, as in ``"~ . + stage"``.
    shared : str, list or dict, optional
        Terms that have the same coefficients for all transitions; or a dict from each to those that
        share it, as in ``{"sex": "-> dead"}``.
    shared_baselines : list, optional
        Groups of transitions that have one baseline hazard.
    proportional : bool
        Whether each but the first of a group has a multiple of that hazard, whose logarithm is its
        coefficient "baseline". If False they have the same.
    clock : {"origin", "entry"}
        Whether the hazards depend on the time of the data, or on that since entry to the state. For
        a subject's first state, entry is at the start of its first row.
    censored : optional
        The value of `to` that means no transition. By default 0, or a label such as "censored".
    frailty_cov : {"unstructured", "independent", "shared"}, optional
        Whether the transitions' frailties are correlated (the default), independent, or the same.
    robust : bool, optional
        Whether to use a sandwich covariance, whose units are the subjects unless there is a
        ``cluster()`` or a random term.
    ties, weights, frailty, variance, convention, timefix, context
        As for `CoxPH`.

    Attributes
    ----------
    states, transitions : tuple
        The states, of which those that can be left come first, and the pairs of them.

    Examples
    --------
    >>> import hlikmodels as hm
    >>> data = hm.datasets.load("illness_death")
    >>> fit = hm.MultiState("Surv(start, stop, to) ~ age", data, id="id").fit()
    >>> fit.params.xs("age", level="name").round(3).to_dict()
    {'entry -> ill': 0.013, 'entry -> dead': 0.062, 'ill -> dead': 0.042}
    """

    special_terms = ("strata", "cluster", "random", "offset")
    outcome_kind, noun = "competing", "transition"
    result_classes = MultiStateResults, MultiStateFrailtyResults
    requests = StateRequests
    describer = MultiStateDescriber
    resampling = staticmethod(_resampling)

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        id: str,
        initial: Any = None,
        state: str | None = None,
        absorbing: Any = None,
        transitions: Any = None,
        formulas: Mapping[Any, str] | None = None,
        shared: Any = None,
        shared_baselines: Any = None,
        proportional: bool = True,
        clock: str = "origin",
        censored: Any = None,
        frailty_cov: str | None = None,
        ties: str | None = None,
        weights: Any = None,
        frailty: str | Mapping[str, str] | None = None,
        variance: Any = None,
        robust: bool | None = None,
        convention: str = "r",
        timefix: bool = True,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self.clock = choice("clock", clock, ("origin", "entry"))
        if np.ndim(initial) or not (initial is None or state is None):
            raise ValueError("Give either initial=, which is one state, or state=, a column.")
        if proportional not in (True, False) or not (proportional or shared_baselines):
            raise ValueError("proportional= is True, or beside shared_baselines= it may be False.")
        self.id, self.initial, self.state, self.robust = id, initial, state, robust
        self.absorbing, self.proportional = absorbing, proportional
        columns = option_column("id", id), None if state is None else option_column("state", state)
        courses = CourseReader(*columns, INITIAL if initial is None else initial, absorbing)
        each = CauseFormulas(formula, formulas, self.noun)
        options = {"weights": weights, "context": context, "timefix": timefix, "courses": courses}
        options |= {"terms": TermOptions("frailty", frailty, variance), "censored": censored}
        design = self._read(each.union, data, convention, intercept=False, **options)
        self.routes = routes = Transitions.of(design, transitions)
        self.states, self.transitions, self.causes = routes.states, routes.pairs, routes.names
        self.design, stack = routes.coded(design)
        if design.has_rows:
            self._check_rows(censored)
        self.frailty_cov = self._frailty_cov(frailty_cov)
        baselines, levels = self._baselines(shared_baselines)
        blocks = self._read_blocks(each, shared, routes.select, levels)
        self._stack(self._on_its_clock(), stack, blocks, baselines)
        self.stacked, self.units = self.stacking.stacked(), self._cox_units(robust)
        self.units = self.stacking.spread(self.units)
        ties = self.tie_method(ties or ("breslow" if self.convention == "sas" else "efron"))
        self._set_response(ties, follow_up_of(self.stacked))
        self._prepare()

    @property
    def is_nonparametric(self) -> bool:
        """Whether each transition's hazard is Nelson and Aalen's, and the curves are products."""
        design = self.design
        has_terms = bool(design.names or design.random) or design.offset is not None
        return not has_terms and self.stacking.is_separate and self.clock == "origin"

    def penalty_search(
        self, l1: float, standardize: bool, given: PenaltyWeights, method: str | None
    ) -> PenaltySearch:
        if any(block.is_level for block in self.stacking.blocks):
            raise ValueError(
                "A penalty is for covariates, and not for the ratio of two baseline hazards. Leave "
                "out shared_baselines=, or pass proportional=False."
            )
        search = super().penalty_search(l1, standardize, given, method)
        return replace(search, sample=replace(search.sample, stack=self.stacking.stack))

    def _check_rows(self, censored: Any) -> None:
        design, courses = self.design, courses_of(self.design)
        self.absorbing = list(courses.absorbing)
        self.design = doubt_censoring(design) if censored is None else design

    def _baselines(self, given: Any) -> tuple[list[int], list[int]]:
        """Number each transition's baseline, and list those whose is a multiple of another's."""
        groups, first = self.routes.groups(given), np.arange(len(self.causes))
        self.shared_baselines = [[self.causes[k] for k in group] for group in groups] or None
        for group in groups:
            first[group] = group[0]
        levels = [k for group in groups for k in group[1:]] * self.proportional
        return np.unique(first, return_inverse=True)[1].tolist(), levels

    def _on_its_clock(self) -> Design:
        """Return the design with the times on which the baseline hazards depend."""
        design = self.design
        if self.clock == "origin" or not design.has_rows or design.survival.start is None:
            return design
        ends = courses_of(design)
        both = np.concatenate([ends.start - ends.entered, ends.stop - ends.entered])
        start, stop = np.split(merge_near_ties(both) if design.reader.timefix else both, 2)
        return replace(design, outcome=replace(ends, start=start, stop=stop))

    def _sandwich_units(self, robust: bool | None, by_default: bool = False) -> Any:
        units, design = super()._sandwich_units(robust, by_default), self.design
        if units is None or design.cluster or design.random or not design.has_rows:
            return units
        self.design = replace(design, cluster=courses_of(design).subjects)
        return super()._sandwich_units(True)

    def _set_response(self, ties: str, follow_up: Any) -> None:
        super()._set_response(ties, follow_up)
        self.likelihood = f"multi-state model with ties={ties!r} and clock={self.clock!r}"
