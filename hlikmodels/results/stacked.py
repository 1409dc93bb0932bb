"""What the results of several hazards share, be they of causes or of transitions."""

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.results.cox import CoxResults, column_groups
from hlikmodels.results.mixed import MixedResults


class StackedResults(CoxResults):
    """A fitted Cox model for each of several hazards."""

    def test_equal_effects(self, by: str = "term") -> pd.DataFrame:
        """Test that a covariate acts equally on all the hazards in whose formula it is.

        There is a row per "term" or "coefficient", then "GLOBAL", with the columns of `tests`.
        Smooths are left out, as is what the hazards already share.
        """
        design, stacking, labelled = self.model.design, self.model.stacking, self._labelled
        identity, rows = np.eye(len(labelled.names)), {}
        for j in (j for term in design.terms if not term.smooths for j in term.columns):
            own = np.unique(stacking.places[stacking.places[:, j] >= 0, j])
            if len(own) > 1:
                rows[j] = np.diff(identity[own[~labelled.fit.aliased[own]]], axis=0)
        if not rows:
            raise ValueError(
                f"The test needs covariates and the hazards of two or more {stacking.noun}s."
            )
        groups, hypotheses = column_groups(by, design.terms, design.names), {}
        for name, columns in [*groups.items(), ("GLOBAL", [*rows])]:
            if columns[0] in rows:
                L = np.vstack([rows[j] for j in columns])
                hypotheses[name] = Hypothesis(L, np.zeros(len(L)))
        return labelled.test_table(list(hypotheses.values()), list(hypotheses))


class StackedFrailtyResults(StackedResults, MixedResults):
    """The same with random effects."""

    def frailty_correlation(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the correlations of the frailties, each with a profile interval and an LR test.

        The columns are ``estimate, lower, upper, lr, lr_p``, and the limits have coverage
        1 − alpha. The test is of no correlation. Like the interval, it uses the restricted
        likelihood, or for ML and PPL the marginal one.
        """
        check_level(alpha)
        if self.model.frailty_cov != "unstructured":
            raise ValueError(
                "Only frailty_cov='unstructured' with two or more causes estimates a correlation."
            )
        rows = {}
        for name, profile in self._labelled.component_profiles().items():
            if not profile.is_variance:
                rows[name] = profile.estimate, *profile.interval(alpha), *profile.test()[1:]
        columns = ["estimate", "lower", "upper", "lr", "lr_p"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)
