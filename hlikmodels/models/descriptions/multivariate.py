"""The description of a multivariate normal or t fitted to incomplete rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from hlikmodels.exceptions import DataWarning, HlikWarning
from hlikmodels.models.descriptions.base import Describer
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Fact, Methods
from hlikmodels.reporting.document import Table
from hlikmodels.reporting.formatting import listing
from hlikmodels.results.multivariate import MultivariateResults

_MOST_SHOWN = 12  # columns of a correlation matrix in the summary
_FEW_TOGETHER = 5


class MultivariateDescriber(Describer[MultivariateResults]):
    """Adds the missing values, the columns and the course of the algorithm."""

    def set_up(self) -> None:
        self.title = f"Multivariate {self.model.dist} model"

    def refit_cost(self) -> float:
        # Some fifteen E-steps, whose small inverses run far below the speed of a matrix product.
        return 3000 * super().refit_cost() + self.fit.parameter_count**3 / 3

    def data_facts(self) -> Iterator[Fact]:
        results, sample = self.results, self.fit.incomplete.sample
        gaps = sample.values.size - sample.observed.sum()
        yield "Formula", self.model.formula
        yield "Rows", f"{results.nobs:,} used, {results.n_empty:,} empty and ignored"
        yield "Complete rows", f"{(sample.observed == sample.p).sum():,}"
        yield "Missing values", f"{gaps:,} ({gaps / sample.values.size:.1%})"
        yield "Patterns", f"{len(sample.starts):,}"
        if self.model.dist == "t":
            text = fmt.number(results.df)
            if not self.fit.incomplete.free_df:
                text += " (fixed)"
            elif np.isfinite(results.df_se):
                text += f" (SE {fmt.number(results.df_se, 3)})"
            yield "df of the t", text

    def method_facts(self) -> list[Fact]:
        iterations = fmt.count(self.fit.convergence.iterations, "iteration")
        return [("Method", f"{self.results.method}, {iterations}")]

    def sections(self) -> Iterator[Table]:
        results, values, names = self.results, self.model.values, self.labelled.names
        cells = {
            "observed": [f"{count:,}" for count in (~np.isnan(values)).sum(axis=0)],
            "their mean": fmt.column(np.nanmean(values, axis=0)),
            "SD" if results.df == np.inf else "scale": fmt.column(np.diag(results.scatter) ** 0.5),
            "missing information": [f"{x:.3f}" for x in results.fmi],
        }
        if results.method == "MCEM":
            cells["Monte Carlo error"] = [fmt.number(x, 2) for x in results.mc_error.round(12)]
        yield Table(pd.DataFrame(cells, names), "Columns")
        if 1 < len(names) <= _MOST_SHOWN:
            lower = results.correlation.map("{:.3f}".format).where(np.tri(len(names)) > 0, "")
            yield Table(lower, "Correlations")

    def remarks(self) -> Iterator[str]:
        results, fit = self.results, self.fit.incomplete
        yield (
            "The coefficients are the means, each tested against 0. Standard errors come from the "
            "observed information, and hold if values are missing at random."
        )
        if len(fit.sample.starts) > 1 and results.df == np.inf:
            test = results.little_test()
            yield (
                f"Little's test of missing completely at random: chi2 = {test.statistic:.2f} on "
                f"{test.df:,} df, p = {fmt.p_value(test.pvalue)}."
            )
        if results.bse.isna().any():
            yield "The information is not positive definite, so the errors are NaN."
        if fit.free_df and results.df == np.inf:
            yield "The tails are no heavier than the normal's, so the fit is the normal."
        if handover := fit.path.handover:
            yield (
                f"The degrees of freedom crawled under {results.method}, so from iteration "
                f"{handover} they took ECME's step."
            )
        if leaps := fit.path.leaps:
            yield (
                f"To save time, the path of {results.method} was extrapolated "
                f"{fmt.count(leaps, 'time')}, never to a lower likelihood."
            )

    @property
    def methods(self) -> Methods:
        details = (
            f"The variables were {listing(self.labelled.names)}.",
            "Incomplete observations were kept in the likelihood, assuming that values were "
            "missing at random.",
        )
        return replace(super().methods, details=details)

    def doubts(self) -> Iterator[HlikWarning]:
        seen, names = (~np.isnan(self.model.values)).astype(np.float32), self.labelled.names
        together = seen.T @ seen
        few = np.argwhere(np.triu(together < min(_FEW_TOGETHER, self.labelled.nobs), 1))
        yield from super().doubts()
        if pairs := listing(f"({names[a]}, {names[b]}: {together[a, b]:.0f})" for a, b in few):
            yield DataWarning(
                f"Few rows have both of {pairs}. Their covariance is barely identified, and the "
                "likelihood may have other maxima."
            )
