"""What the results of generalised linear models share, with random effects or without."""

import re
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from hlikmodels._typing import Bools, Floats, lazy
from hlikmodels.exceptions import DataWarning, HlikWarning
from hlikmodels.formula import Values
from hlikmodels.reporting import cautions
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.styles import glm_styles
from hlikmodels.responses.families import Binomial, Poisson
from hlikmodels.responses.negative_binomial import NegativeBinomialResponse
from hlikmodels.results.glm.prediction import GLMPrediction
from hlikmodels.results.ratios import LinkRatios
from hlikmodels.results.simulation.glm import GLMReplica
from hlikmodels.results.simulation.replicas import Replica

FAMILY_NAMES = {
    "gaussian": "Gaussian",
    "poisson": "Poisson",
    "negativebinomial": "negative binomial",
    "inversegaussian": "inverse Gaussian",
    "quasibinomial": "quasi-binomial",
    "quasipoisson": "quasi-Poisson",
}


class GeneralisedResults(GLMPrediction, LinkRatios):
    """The dispersion, ratios and the description of the outcome."""

    @property
    def deviance(self) -> float:
        """The sum of the squared deviance residuals, given any random effects."""
        return float(np.sum(self._residuals("deviance") ** 2))

    @property
    def theta(self) -> float:
        """A negative binomial's θ, in the variance μ + μ²/θ; infinite if the counts are Poisson."""
        response, ancillary = self._response, self._fit.ancillary
        if not (isinstance(response, NegativeBinomialResponse) and self._has_theta):
            raise AttributeError("Only a negative binomial with one dispersion has theta.")
        return np.inf if response.is_poisson(ancillary) else float(ancillary[0] ** -2)

    @property
    def theta_se(self) -> float:
        """The standard error of `theta`; NaN if that is infinite."""
        if np.isinf(self.theta):
            return np.nan
        return float(2 * self.theta**1.5 * np.sqrt(self._ancillary_covariance[0, 0]))

    @lazy
    def _ratio(self) -> str | None:
        family = self._response.family
        if self.model.link != "log":
            return "OR" if self.model.link == "logit" else None
        if isinstance(family, Poisson):
            return "RR"
        return "risk ratio" if isinstance(family, Binomial) else "mean ratio"

    @property
    @abstractmethod
    def _ancillary_covariance(self) -> Floats:
        """The covariance of the response's own parameters."""

    @property
    def _outcome(self) -> Values:
        return self._design.values

    @property
    def _has_theta(self) -> bool:
        return isinstance(self._response, NegativeBinomialResponse) and self._response.is_common

    def _replica(self) -> Replica:
        return GLMReplica(self)

    def _require_likelihood(self) -> None:
        if not self._response.has_likelihood:
            raise ValueError("Higher-order inference needs a likelihood; a quasi family has none.")

    @property
    def _family_name(self) -> str:
        return FAMILY_NAMES.get(self.model.family, self.model.family)

    @property
    def _sample_size(self) -> float:
        return self._response.used_rows

    @cached_property
    def _counts(self) -> tuple[Floats, Floats | None] | None:
        """Each row's events and, if it is binomial, trials. Only whole weights count as rows."""
        outcome, weights, family = self._outcome, self._design.weights, self._response.family
        if not isinstance(family, Binomial | Poisson) or (
            self._response.extended
            and np.abs(outcome.values - np.rint(outcome.values)).max() > 1e-3
        ):
            return None
        copies = np.ones(self.nobs) if weights is None else weights
        # Under a sandwich they are sampling weights, unless they are the trials of a proportion.
        sampled = self._fit.robust and not (outcome.trials is None and (outcome.values % 1).any())
        if weights is not None and (sampled or (weights % 1).any()):
            copies = 1.0 * (weights > 0)
        trials = copies if outcome.trials is None else copies * outcome.trials
        return copies * outcome.values, trials if isinstance(family, Binomial) else None

    def _tally(self, rows: Bools) -> str:
        if self._counts is None:
            return ""
        events, trials = self._counts
        text = fmt.count(round(events[rows].sum(), 2), "event")
        if trials is not None and trials[rows].sum() != rows.sum():
            text += f" in {fmt.count(round(trials[rows].sum(), 2), 'trial')}"
        return text

    def _warnings(self) -> list[HlikWarning]:
        found = super()._warnings()
        if self._fit.edge_rows and self.converged:
            text = (
                f"Boundary fit: with the {self.model.link} link the best fit puts the mean of "
                f"{fmt.count(self._fit.edge_rows, 'row')} on the edge of its range. The estimates "
                "are the maximum, but the standard errors take that edge as known and are too "
                f"small. {cautions.advice(self)} For risk ratios, family='poisson' with "
                "robust=True has no edge."
            )
            found.append(DataWarning(text))
        if self._counts is None or self._fit.firth:
            return found
        events, trials = self._counts
        rarer, noun = events.sum(), "event"
        if trials is not None and trials.sum() < 2 * rarer:
            rarer, noun = trials.sum() - rarer, "non-event"
        slopes = int(np.sum(~self._intercepts & ~self._fit.aliased))
        return found + self._few_events(round(rarer, 2), slopes, noun)

    @property
    def _modelled(self) -> str:
        """Say what the mean is the mean of."""
        outcome = self._outcome
        if not isinstance(self._response.family, Binomial):
            return f"the mean of {outcome.name}"
        if outcome.trials is None:
            return f"the probability that {outcome.name} = {(outcome.levels or (0, 1))[1]}"
        if outcome.name.startswith("cbind"):
            return f"the probability of the first count of {outcome.name}"
        return f"the proportion {outcome.name}"

    def _outcome_facts(self) -> list[tuple[str, str]]:
        facts = [("Family", f"{self._family_name}, {self.model.link} link")]
        facts.append(("Modelled", self._modelled))
        if self._counts is not None:
            facts.append(("Events", re.sub(" events?", "", self._tally(np.ones(self.nobs, bool)))))
        if idle := self.nobs - self._response.used_rows:
            facts.append(("Without weight", fmt.count(idle, "row")))
        if self._has_theta:
            error = f" (SE {fmt.number(self.theta_se)})" if np.isfinite(self.theta) else ""
            facts.append(("Theta", fmt.number(self.theta) + error))
        return facts

    def _facts(self) -> list[tuple[str, str]]:
        absent = () if self._response.has_likelihood else ("Log-likelihood", "AIC, BIC")
        return [fact for fact in super()._facts() if fact[0] not in absent]

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if self._has_theta and np.isinf(self.theta):
            remarks.append(
                "Boundary fit: the counts vary no more than Poisson counts do, so theta is "
                "infinite and this is the Poisson fit."
            )
        if not self.converged and np.isfinite(self._response.family.predictor_range).any():
            remarks.append(
                f"With the {self.model.link} link the best fit may put some means on the edge of "
                "their range, where no usual test or interval holds. Another link avoids that; for "
                "risk ratios, use family='poisson' with robust=True."
            )
        return remarks

    def _styles(self) -> dict[str, Callable[[Any, float], Summary]]:
        return super()._styles() | glm_styles(self)

    def _report_model(self) -> str:
        kind = "mixed model" if self._design.random else "regression model"
        if self._response.quadratic:
            return f"a linear {kind}"
        if (self.model.family, self.model.link) == ("binomial", "logit"):
            return f"a logistic {kind}"
        article = "an" if self._family_name[0] == "i" else "a"
        return f"{article} {self._family_name} {kind} with the {self.model.link} link"

    def _report_data(self) -> str:
        events = self._tally(np.ones(self.nobs, bool))
        return fmt.count(self.nobs, "observation") + (f" with {events}" if events else "")

    def _report_details(self) -> list[str]:
        return [f"We modelled {self._modelled}."]
