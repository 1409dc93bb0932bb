"""The Hauck-Donner flag of a GLM whose dispersion is estimated, against a 2 × 2 table by hand."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, logit

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")

TRIALS = 200


def se_derivative(log_odds, dispersion):
    """Differentiate the log odds ratio's standard error along its profile, at the estimate."""

    def variances(log_odds):
        return dispersion / (4 * TRIALS * expit(log_odds) * expit(-log_odds))

    # Each group takes a share of the move in proportion to its variance.
    move = 1e-5 * np.array([-1, 1]) * variances(log_odds) / variances(log_odds).sum()
    above, below = (np.sqrt(variances(log_odds + side * move).sum()) for side in (1, -1))
    return (above - below) / 2e-5


# The first table is overdispersed and the second underdispersed.
@pytest.mark.parametrize(
    ("control", "treated", "flagged"),
    [
        ([60, 140, 80, 120], [160, 190, 170, 195], False),
        ([98, 102, 99, 101], [199, 200, 199, 199], True),
    ],
)
def test_the_flag_is_where_walds_statistic_stops_growing(control, treated, flagged):
    successes = np.array([control, treated])
    data = pd.DataFrame({"k": successes.ravel(), "n": TRIALS, "x": np.repeat([0, 1], 4)})
    fit = hm.GLM("cbind(k, n - k) ~ x", data, family="quasibinomial").fit()
    shares = successes.mean(axis=1, keepdims=True) / TRIALS
    pearson = (successes - TRIALS * shares) ** 2 / (TRIALS * shares * (1 - shares))
    slope = se_derivative(logit(shares.ravel()), pearson.sum() / 6)
    assert fit._labelled.fit.likelihood.se_derivative(1) == approx(slope, rel=1e-5)
    assert fit.hauck_donner["x"] == (fit.tvalues["x"] * slope > 1) == flagged
