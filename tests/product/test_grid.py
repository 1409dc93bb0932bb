"""Model × random term × method × results call: finite, labelled output, or a reasoned refusal.

Every pair of model, term and method is fitted, and every triple if the environment sets
HLIKMODELS_FULL_GRID. The simplest fits make every call; the others share them out in rotation.
"""

import os
import pickle
from itertools import product

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from public_calls import call, public_names
from simulated import grouped_data

import hlikmodels as hm

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")

FULL = bool(os.environ.get("HLIKMODELS_FULL_GRID"))
RNG = np.random.default_rng(11)
DATA = grouped_data(160, levels=8, crossed=5, seed=12)
DATA = DATA.assign(
    time=np.ceil(20 * RNG.exponential(np.exp(-DATA.y / 2))),
    cause=RNG.choice(3, 160, p=[0.2, 0.4, 0.4]),
    positive=np.exp(DATA.y / 3),
    arm=DATA.x1.map({0: "control", 1: "Treated"}),
).assign(status=lambda d: d.cause > 0)
NEIGHBOURS = np.eye(8, k=1) + np.eye(8, k=-1)
CONTEXT = {"W": NEIGHBOURS, "K": np.eye(8) + NEIGHBOURS / 4}

SURVIVAL, CAUSES = "Surv(time, status)", "Surv(time, cause)"
MODELS = {
    "cox": (hm.CoxPH, SURVIVAL, {}),
    "cox gamma": (hm.CoxPH, SURVIVAL, {"frailty": "gamma"}),
    "cause-specific": (hm.CompetingRisks, CAUSES, {}),
    "fine-gray": (hm.CompetingRisks, CAUSES, {"hazard": "subdistribution", "cause": 1}),
    "weibull": (hm.SurvReg, SURVIVAL, {}),
    "weibull gamma": (hm.SurvReg, SURVIVAL, {"metric": "hazard", "frailty": "gamma"}),
    "gaussian": (hm.HGLM, "y", {}),
    "binomial": (hm.HGLM, "b", {"family": "binomial"}),
    "poisson gamma": (hm.HGLM, "k", {"family": "poisson", "random": "gamma"}),
    "negative binomial": (hm.HGLM, "k", {"family": "negativebinomial"}),
    "gamma": (hm.HGLM, "positive", {"family": "gamma", "link": "log"}),
}
TERMS = ["(1|g)", "(x0|g)", "(1|g) + (1|h)", "ar1(h|g)", "rw1(g)", "icar(g, W)", "known(g, K)"]
METHODS = [None, "HL(0,1)", "HL(1,1)", "HL(1,2)", "ML", "PPL", "EQL", "EM", "average", "Gibbs"]
CELLS = [(name, "", None) for name in MODELS if not name.endswith(" gamma")]
CELLS += [
    (name, term, method)
    for (i, name), (j, term), (k, method) in product(*map(enumerate, (MODELS, TERMS, METHODS)))
    if FULL or j == 0 or k == 0 or (j + 3 * k) % len(MODELS) == i
]

# These refit many times, so even default fits take turns at them.
DEAR = {"compare_intervals", "plot_intervals", "variance_intervals", "tie_sensitivity", "bootstrap"}
DEAR |= {"frailty_correlation", "plot_profile", "profile", "rstar"}
# NaN is the right answer for a boundary's standard error, or past the end of follow-up.
MAY_BE_NAN = {"variance_components", "variance_intervals", "frailty_correlation", "theta_se"}


def build(name, term):
    kind, outcome, options = MODELS[name]
    kind = hm.GLM if kind is hm.HGLM and not term else kind
    if name == "cause-specific" and term not in ("", "(1|g)"):
        options = {"frailty_cov": "shared"}
    right = " + ".join(filter(None, ["x0 + arm", term]))
    return kind(f"{outcome} ~ {right}", DATA, context=CONTEXT, **options)


def refusal(error):
    ours = not isinstance(error, np.linalg.LinAlgError) and str(error).endswith(".")
    assert ours or type(error).__name__ == "FormulaError", f"not a reason: {error!r}"


def check(name, output):
    assert not isinstance(output, np.ndarray), "unlabelled"
    if isinstance(output, pd.Series | pd.DataFrame) and name not in MAY_BE_NAN:
        numbers = pd.DataFrame(output).select_dtypes("number")
        assert not numbers.isna().any(axis=None), output
        assert len(output) or name == "dispersion_params"  # a family may have none
    elif isinstance(output, float) and name not in MAY_BE_NAN:
        assert not np.isnan(output)
    elif hasattr(output, "as_text"):
        assert max(map(len, output.as_text().splitlines())) <= 100
        assert output.as_html() and output.as_latex()


@pytest.mark.parametrize(("name", "term", "method"), CELLS)
def test_cell(name, term, method):
    samples = (name, method) == ("gaussian", "Gibbs")
    options = {"rng": 0, "draws": 60, "chains": 2} if samples else {}
    try:
        result = build(name, term).fit(method, **options)
    except ValueError as error:
        assert method is not None or name.endswith(" gamma"), error
        return refusal(error)
    assert result.converged or method == "Gibbs"
    assert np.isfinite(result.params).all() and (result.bse > 0).all()

    calls = public_names(result)
    turn = CELLS.index((name, term, method))
    everything = method is None and term in ("", "(1|g)")
    if name != "negative binomial":
        calls = [n for n in calls if not n.startswith("theta")]
    faults = []
    for position, attribute in enumerate(calls):
        period = (29 if attribute in DEAR else 1 if everything else 13) // (4 if FULL else 1) or 1
        if (position + turn) % period == 0:
            try:
                try:
                    output = call(result, attribute, DATA.head(3), [3, 10], "arm")
                except ValueError as error:
                    refusal(error)
                else:
                    check(attribute, output)
            except Exception as error:  # gathered, so that one run shows every hole
                faults.append(f"{attribute}: {type(error).__name__}: {error}")
            plt.close("all")
    assert not faults, "\n".join(faults)
    assert pickle.loads(pickle.dumps(result)).params.equals(result.params)
    return None
