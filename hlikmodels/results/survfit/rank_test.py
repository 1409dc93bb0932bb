"""The result of a test that groups share a curve."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from hlikmodels.inference.nonparametric.rank_tests import RankTest
from hlikmodels.reporting.document import Note, Printable, Summary, Table
from hlikmodels.reporting.formatting import column, number, p_value
from hlikmodels.responses.timeline import ratio
from hlikmodels.saving.saveable import Saveable


@dataclass(frozen=True, repr=False, eq=False)
class LogRankResults(Printable, Saveable, saved_as="log-rank test"):
    """A log-rank test. ``test["p"]`` is the same as ``test.p``.

    Attributes
    ----------
    name : str
        Which test it is.
    statistic, df, p
        The chi-squared statistic, its degrees of freedom and its p-value.
    table : DataFrame
        The ``observed`` and ``expected`` events of each group, weighted by S(t-)**rho.
    variance : DataFrame
        The covariance matrix of observed less expected events.
    """

    name: str
    statistic: float
    df: int
    p: float
    table: pd.DataFrame
    variance: pd.DataFrame

    @classmethod
    def of(cls, name: str, test: RankTest, groups: pd.Index) -> "LogRankResults":
        table = pd.DataFrame({"observed": test.observed, "expected": test.expected}, groups)
        variance = pd.DataFrame(test.variance, groups, groups)
        return cls(name, test.statistic, test.df, test.p, table, variance)

    def __getitem__(self, key: Any) -> Any:
        return pd.Series({"statistic": self.statistic, "df": self.df, "p": self.p})[key]

    @property
    def verdict(self) -> str:
        """The test in one line."""
        if not self.df:
            return "There is no test: no event occurs while two groups are both at risk."
        p = p_value(self.p)
        relation = f"< {p[1:]}" if p.startswith("<") else f"= {p}"
        return f"chi2 = {number(self.statistic)} on {self.df} df, p {relation}"

    def summary(self) -> Summary:
        """Return observed and expected events and the test, as text, HTML or LaTeX."""
        observed, expected = self.table.to_numpy().T
        cells = {
            "Observed": column(observed),
            "Expected": column(expected),
            "Observed / expected": column(ratio(observed, expected), 3),
        }
        table = Table(pd.DataFrame(cells, self.table.index))
        return Summary(self.name, [table, Note(self.verdict)])
