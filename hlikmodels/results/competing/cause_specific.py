"""Results of cause-specific hazards, fitted jointly."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels.engine.surfaces.base import Surface
from hlikmodels.engine.variants.separate_fits import SeparateFits
from hlikmodels.exceptions import HlikWarning
from hlikmodels.reporting import cautions, summary
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Summary
from hlikmodels.results.competing.prediction import CausePrediction
from hlikmodels.results.cox.base import concordance_of
from hlikmodels.results.cox.model import TIE_NAMES, CoxResults, FrailtyResults
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.survival import CompetingReplica


class CauseSpecificResults(CausePrediction):
    """A fitted Cox model for each cause.

    Coefficients are indexed by (cause, name), and written ``age@1`` in hypotheses. What a Cox model
    gives for each row, such as `predict` and martingale residuals, has a column for each cause.
    """

    _title = "Cause-specific hazards model"

    def concordance(self) -> pd.DataFrame:
        """Return Harrell's C for each cause, with the columns of `CoxResults.concordance`."""
        columns = map(self._unstack, (self._ranking, self._outcome.stop, self._outcome.status))
        rows = [concordance_of(self.model.design, *cause) for cause in zip(*columns, strict=True)]
        return pd.DataFrame(rows, self._cause_index, dtype=float)

    @cached_property
    def _cause_index(self) -> pd.Index:
        return pd.Index(self.model.causes, name="cause")

    def _build_surface(self) -> Surface:
        if isinstance(self._fit, SeparateFits):
            return self.model.label(self._fit.joint)._build_surface()
        return super()._build_surface()

    def _replica(self) -> Replica:
        return CompetingReplica(self)

    def _evidence(self, j: int) -> str:
        cause, column = divmod(j, len(self.model.design.names))
        outcome = replace(self.model.outcome, status=self._unstack(self._outcome.status)[cause])
        alone = copy(self)
        alone._design = replace(self.model.design, outcome=outcome)
        return CoxResults._evidence(alone, column)

    def _warnings(self) -> list[HlikWarning]:
        found = [*self._design.warnings, *cautions.about_estimates(self)]
        sizes, events = (
            self._unstack(x).sum(axis=1) for x in (~self._fit.aliased, self._outcome.status)
        )
        for cause, count, p in zip(self.model.causes, events, sizes, strict=True):
            found += [type(w)(f"Cause {cause}: {w}") for w in self._few_events(count, p)]
        return found

    def _styles(self) -> dict[str, Callable[[Any, float], Summary]]:
        return {"standard": summary.standard}

    def _outcome_facts(self) -> list[tuple[str, str]]:
        facts = [*self._cause_facts(), *self._grouping_facts()]
        if self._design.random and len(self.model.causes) > 1:
            facts.append(("Frailties", self.model.frailty_cov))
        return [*facts, ("Ties", TIE_NAMES[self.model.ties])]

    def _report_model(self) -> str:
        causes = fmt.listing(map(str, self.model.causes))
        which = "each of the causes" if len(self.model.causes) > 1 else "the cause"
        return f"{super()._report_model()} for the cause-specific hazard of {which} {causes}"

    def _report_details(self) -> list[str]:
        model, sentences = self.model, []
        if model.design.strata is not None:
            sentences.append(f"The baseline hazards were stratified by {model.design.strata.name}.")
        if model.design.random and len(model.causes) > 1:
            kind = model.frailty_cov.replace("unstructured", "correlated")
            sentences.append(f"The frailties were {kind} across the causes.")
        events = self._unstack(self._outcome.status).sum(axis=1)
        if not model.n_unknown:
            counts = (
                f"{fmt.count(n, 'event')} of cause {c}"
                for c, n in zip(model.causes, events, strict=True)
            )
            sentences.append(f"There were {fmt.listing(counts)}.")
        return [*sentences, f"Tied event times were handled by the {TIE_NAMES[model.ties]} method."]


class CauseSpecificFrailtyResults(CauseSpecificResults, FrailtyResults):
    """Fitted cause-specific hazards with random effects."""

    _title = "Cause-specific hazards model with frailties"

    def frailty_correlation(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the correlations of the frailties, each with a profile interval and an LR test.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            Columns ``estimate, lower, upper, lr, lr_p``. The test is of no correlation. Like the
            interval, it uses the restricted likelihood, or for ML and PPL the marginal one.
        """
        check_level(alpha)
        if self.model.frailty_cov != "unstructured":
            raise ValueError(
                "Only frailty_cov='unstructured' with two or more causes estimates a correlation."
            )
        rows = {}
        for name, profile in zip(*self._component_profiles(), strict=True):
            if not profile.is_variance:
                test = profile.test()
                rows[name] = profile.estimate, *profile.interval(alpha), test.statistic, test.pvalue
        columns = ["estimate", "lower", "upper", "lr", "lr_p"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)
