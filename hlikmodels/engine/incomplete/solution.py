"""The estimates of a multivariate normal or t, with the rows that gave them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.incomplete import em
from hlikmodels.engine.incomplete.information import Information
from hlikmodels.engine.incomplete.sample import IncompleteSample, MultivariateT


@dataclass(frozen=True)
class MultivariateSpec:
    """Incomplete data, and how to fit them."""

    values: Floats  # (n, p): NaN where missing. No row is empty, and no column constant
    df: float | None = np.inf  # infinite for the normal; None to estimate it
    method: str = "EM"  # or "ECM", "ECME", "PX-EM", "MCEM"
    rng: np.random.Generator | int | None = None
    tolerance: float | None = None
    most: int = em.MOST_ITERATIONS

    def take(self, rows: Ints, copies: Ints | None = None) -> Self:
        return replace(self, values=self.values[rows])

    def with_outcome(self, outcome: Floats) -> Self:
        return replace(self, values=outcome)


@dataclass(frozen=True, eq=False, repr=False)
class IncompleteSolution:
    """A maximum of the likelihood of the observed values. Errors wait until they are used."""

    spec: MultivariateSpec
    # The values less `centre`, over `scale`. `law` and `path` are in these units.
    sample: IncompleteSample
    centre: Floats
    scale: Floats
    path: em.Path

    @property
    def law(self) -> MultivariateT:
        return self.path.end.law

    @property
    def free_df(self) -> bool:
        return self.spec.df is None

    @property
    def log_jacobian(self) -> float:
        return -float(self.sample.column_counts @ np.log(self.scale))

    @property
    def units(self) -> Floats:
        """What turns a matrix like the scatter into the user's units."""
        return np.outer(self.scale, self.scale)

    @property
    def covariance(self) -> Floats:
        return self._errors[0]

    @property
    def df_error(self) -> float:
        return self._errors[1]

    @cached_property
    @numerics
    def _errors(self) -> tuple[Floats, float]:
        information = self.information()
        df_error = information.df_error() if information.free_df else np.nan
        return information.mean_covariance() * self.units, df_error

    @numerics
    def information(self) -> Information:
        """Return the observed information. It is not kept, as it can dwarf the data."""
        return Information(self.sample, self.path.end, self.free_df)

    @cached_property
    @numerics
    def missing_fractions(self) -> Floats:
        """The share of each mean's information that is missing; for a t, given its weights."""
        variances = self.covariance.diagonal() / self.scale**2
        if self.law.df < np.inf:
            information = Information(self.sample, self.path.end, False, known_weights=True)
            variances = information.mean_covariance().diagonal()
        return np.maximum(1 - self.law.scatter.diagonal() / self.path.end.weight / variances, 0)

    @cached_property
    @numerics
    def slowest_rate(self) -> float:
        return em.slowest_rate(self.sample, self.law)

    @numerics
    def little(self) -> tuple[float, int]:
        """Return Little's statistic and its df, from the distances of the patterns' means."""
        sample, law = self.sample, self.law
        if self.spec.method == "MCEM" or law.df < np.inf:
            law = em.run_em(sample, replace(law, df=np.inf), "EM", free_df=False).end.law
        counts = np.diff(sample.starts, append=sample.n)
        means = IncompleteSample(np.add.reduceat(sample.values, sample.starts) / counts[:, None])
        statistic = counts[means.order] @ em.Expectation(means, law).mahalanobis.distances
        return float(statistic), int(means.observed.sum()) - sample.p

    def in_user_units(self, state: em.Expectation) -> tuple[Floats, float]:
        return self.centre + self.scale * state.law.mean, state.loglike + self.log_jacobian
