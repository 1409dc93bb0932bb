"""The results of `RestrictedMean`."""

from typing import Any, NoReturn

import pandas as pd

from hlikmodels.results.gee import GEEResults


class RestrictedMeanResults(GEEResults):
    """A regression of the restricted mean, by estimating equations on its pseudo-values.

    `predict` gives restricted means, and under the log link `rate_ratios` gives their ratios.
    """

    @property
    def pseudo_values(self) -> pd.Series:
        """The outcome that each row was given."""
        labelled = self._labelled
        return labelled.by_row(labelled.rows(), self.model.design.values.values.copy(), "pseudo")

    def validate(self, *args: Any, **options: Any) -> NoReturn:
        """Refuse: the measures of `validate` need each row's own outcome."""
        raise ValueError(
            "A censored row has no restricted time of its own to compare with a prediction. "
            "validate() takes a CoxPH or SurvReg fit."
        )

    def plot_calibration(self, *args: Any, **options: Any) -> NoReturn:
        """Refuse, as `validate` does."""
        self.validate()

    def concordance(self, *args: Any, **options: Any) -> NoReturn:
        """Refuse, as `validate` does."""
        self.validate()
