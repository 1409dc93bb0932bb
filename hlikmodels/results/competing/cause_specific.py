"""Results of cause-specific hazards, fitted jointly."""

from functools import cached_property

import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels.results.competing.base import Causes
from hlikmodels.results.cox.base import concordance_of
from hlikmodels.results.cox.model import CoxResults, FrailtyResults
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.survival import CompetingReplica
from hlikmodels.results.variances import component_profiles


class CauseSpecificResults(CoxResults, Causes):
    """A fitted Cox model for each cause.

    Coefficients are indexed by (cause, name), and written ``age@1`` in hypotheses. What a Cox model
    gives for each row, such as `predict` and martingale residuals, has a column for each cause.
    """

    def concordance(self) -> pd.DataFrame:
        """Return Harrell's C for each cause, with the columns of `CoxResults.concordance`."""
        columns = map(self._unstack, (self._ranking, self._outcome.stop, self._outcome.status))
        rows = [concordance_of(self.model.design, *cause) for cause in zip(*columns, strict=True)]
        return pd.DataFrame(rows, self._cause_index, dtype=float)

    @cached_property
    def _cause_index(self) -> pd.Index:
        return pd.Index(self.model.causes, name="cause")

    def _replica(self) -> Replica:
        return CompetingReplica(self)


class CauseSpecificFrailtyResults(CauseSpecificResults, FrailtyResults):
    """Fitted cause-specific hazards with random effects."""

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
        for name, profile in component_profiles(self._labelled):
            if not profile.is_variance:
                test = profile.test()
                rows[name] = profile.estimate, *profile.interval(alpha), test.statistic, test.pvalue
        columns = ["estimate", "lower", "upper", "lr", "lr_p"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)
