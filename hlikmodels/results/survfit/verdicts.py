"""What the rank tests of `SurvFit` return."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels.reporting.document import Note, Printable, Summary, Table, notes
from hlikmodels.reporting.formatting import column, number, p_value
from hlikmodels.responses.timeline import ratio
from hlikmodels.saving.saveable import Saveable

_NO_TEST = "There is no test: no event occurs while two groups are both at risk."


def stated(p: float) -> str:
    """Write "p = 0.0413", or a bound if it underflowed."""
    text = p_value(p)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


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
        The ``observed`` and ``expected`` events of each group, with the test's weights; for a
        trend, also its ``score``.
    variance : DataFrame
        The covariance matrix of observed less expected events.
    z : float
        The signed root of the statistic. It is positive if the hazard is higher in the second of
        two groups, rises with the score, or is above the expected. Other tests have NaN.
    note : str
        Why the p-value is not the chi-squared law's, if it is not.
    """

    name: str
    statistic: float
    df: int
    p: float
    table: pd.DataFrame
    variance: pd.DataFrame
    z: float = np.nan
    note: str = ""

    def __getitem__(self, key: Any) -> Any:
        return pd.Series({"statistic": self.statistic, "df": self.df, "p": self.p})[key]

    @property
    def verdict(self) -> str:
        """The test in one line."""
        if not self.df:
            return _NO_TEST
        found = f"chi2 = {number(self.statistic)} on {self.df} df, {stated(self.p)}"
        return ". ".join(filter(None, [found, self.note]))

    def summary(self) -> Summary:
        """Return observed and expected events and the test, as text, HTML or LaTeX."""
        cells = {name.capitalize(): column(values) for name, values in self.table.items()}
        observed, expected = self.table[["observed", "expected"]].to_numpy().T
        cells["Observed / expected"] = column(ratio(observed, expected), 3)
        table = Table(pd.DataFrame(cells, self.table.index))
        return Summary(self.name, [table, Note(self.verdict)])


@dataclass(frozen=True, repr=False, eq=False)
class MaxComboResults(Printable, Saveable, saved_as="maxcombo test"):
    """The most extreme of several weighted log-rank tests, with a p-value that allows for that.

    Attributes
    ----------
    name : str
        Which test it is.
    statistic, p
        The z that is furthest in the direction of the `alternative`, and its adjusted p-value.
    alternative : str
    table : DataFrame
        The ``z`` and the unadjusted ``p`` of each weighting. A positive z means that the second
        group has the higher hazard.
    correlation : DataFrame
        That of the z's.
    note : str
        Why the p-value is not the multivariate normal law's, if it is not.
    """

    name: str
    statistic: float
    p: float
    alternative: str
    table: pd.DataFrame
    correlation: pd.DataFrame
    note: str = ""

    def summary(self) -> Summary:
        """Return each weighting's z and the combined test, as text, HTML or LaTeX."""
        cells = {"z": column(self.table["z"]), "Unadjusted p": list(map(p_value, self.table["p"]))}
        sides = {"two-sided": "two-sided", "less": "for a lower hazard"}
        side = sides.get(self.alternative, "for a higher hazard")
        verdict = f"Most extreme z = {number(self.statistic)}, {stated(self.p)} ({side})."
        remarks = filter(None, [_NO_TEST if np.isnan(self.p) else verdict, self.note])
        return Summary(
            self.name, [Table(pd.DataFrame(cells, self.table.index)), *notes(remarks, ())]
        )
