"""Replicas of a multivariate model."""

from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.incomplete.fit import IncompleteFit
from hlikmodels.engine.incomplete.sample import MultivariateT
from hlikmodels.inference.draws.outcomes import MultivariateDraws
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.results.simulation.replicas import Draws, Replica, changed

if TYPE_CHECKING:
    from hlikmodels.results.multivariate import MultivariateResults


_MOST_COVARYING = 50  # columns whose covariances are kept; beyond it only the variances are


class MultivariateReplica(Replica[IncompleteFit]):
    def __init__(self, results: "MultivariateResults") -> None:
        values = results.model.usable_rows()
        self.model, self.n = changed(results.model, values=values, frame=None), len(values)
        self.other_names = self._scatter_names()
        if results._fit.free_df:
            self.other_names = [*self.other_names, "1/df"]

    def with_rows(self, rows: Ints, copies: Ints | None) -> Self:
        return self.with_outcome(self.model.values[rows])

    def with_outcome(self, outcome: Floats) -> Self:
        return self._but(model=changed(self.model, values=outcome))

    def fit(self) -> IncompleteFit:
        # Every method seeks the same maximum, and this one is the quickest.
        df = np.inf if self.model.dist == "normal" else self.model.df
        return IncompleteFit(self.model.usable_rows(), df, "PX-EM")

    def draws(self, fit: IncompleteFit, hypothesis: Hypothesis | None, conditional: bool) -> Draws:
        law = fit.law if hypothesis is None else fit.refit(hypothesis.L, hypothesis.values).state
        if law is None:
            raise ValueError("The fit under the hypothesis did not converge.")
        law = MultivariateT(fit.centre + fit.scale * law.mean, law.scatter * fit.units, law.df)
        return MultivariateDraws(law, np.isnan(self.model.values))

    def columns(self, outcome: Floats) -> dict[str, NDArray]:
        return dict(zip(self.model.names, outcome.T, strict=True))

    @property
    def _pairs(self) -> tuple[Ints, Ints]:
        p = len(self.model.names)
        a, b = np.triu_indices(p if p <= _MOST_COVARYING else 0, 1)
        return np.r_[np.arange(p), a], np.r_[np.arange(p), b]

    def others(self, fit: IncompleteFit) -> Floats:
        scatter = (fit.law.scatter * fit.units)[self._pairs]
        return np.append(scatter, 1 / fit.law.df) if fit.free_df else scatter

    def _scatter_names(self) -> list[str]:
        names = self.model.names
        var, cov = ("var", "cov") if self.model.dist == "normal" else ("scatter", "scatter")
        return [
            f"{var}({names[a]})" if a == b else f"{cov}({names[a]}, {names[b]})"
            for a, b in zip(*self._pairs, strict=True)
        ]
