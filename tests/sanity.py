"""What must hold of any output of a regular fit: one without separation or aliased columns."""

import re
from functools import singledispatch
from numbers import Real

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hlikmodels import Estimates, Subgroups
from hlikmodels.engine.optimise import Convergence
from hlikmodels.reporting.document import Summary
from hlikmodels.results.contrasts import Contrasts, JointTest
from hlikmodels.results.profiles import ProfileLikelihood, RStar
from hlikmodels.results.simulation.bootstrap import BootstrapResults
from hlikmodels.results.survfit.model import SurvFitResults

# These go by the name of a call, a column or an entry.
PROBABILITIES = re.compile(r"p|.*_p|pvalues?|survival|incidence|leverage")
POSITIVE = re.compile(
    r"bse|(.*_)?se|(.*_)?df|df_resid|[HOTR]R|scale|theta|hazard|fitted_dispersion|n_events|"
    r"width_ratio|r_hat|ess"
)
NOT_NEGATIVE = re.compile(r"wald|lr|score|statistic|cumulative_hazard|(null_)?deviance|cooks_.*")
# What the limits of a table surround: the first of these that it has.
ESTIMATES = [
    "estimate",
    "probability",
    "mean",
    "survival",
    "incidence",
    "HR",
    "OR",
    "TR",
    "RR",
    "hazard",
    "time",
]
# The normal law is a t with infinite df, and Poisson counts have an infinite theta.
# A mean that is not restricted has an infinite horizon.
MAY_BE_INFINITE = {"horizon", "satterthwaite_df", "denominator_df", "theta"}
COMPARED = {"marginal_means", "standardize"}


def check_numbers(values, name):
    values, name = np.asarray(values, float), str(name)
    assert not np.isnan(values).any(), f"{name} is NaN"
    assert name in MAY_BE_INFINITE or np.isfinite(values).all(), f"{name} is infinite"
    if PROBABILITIES.fullmatch(name):
        assert ((values >= 0) & (values <= 1)).all(), f"{name} is outside [0, 1]"
    if POSITIVE.fullmatch(name):
        assert (values > 0).all(), f"{name} is not positive"
    if NOT_NEGATIVE.fullmatch(name):
        assert (values >= 0).all(), f"{name} is negative"


@singledispatch
def check(output, name):
    """Assert that `output`, from the call `name`, is labelled, finite and in order."""
    raise AssertionError(f"{name} gave a {type(output).__name__}")


@check.register
def _(output: Real | np.bool_, name):
    check_numbers(output, name)


@check.register
def _(output: str, name):
    assert output and not re.search(r"\b(nan|NaN|None)\b", output), output


@check.register
def _(output: pd.Series, name):
    assert len(output), f"{name} is empty"
    check_numbers(output, name)
    if name == "concordance":
        assert 0 <= output["estimate"] <= 1 and output["se"] > 0


@check.register
def _(output: pd.DataFrame, name):
    if name == "simulate":  # levels are drawn as such
        output = output.apply(lambda x: x.cat.codes if x.dtype == "category" else x)
    numbers = output.select_dtypes(["number", "bool"])
    assert numbers.size, f"{name} is empty"
    for column, values in numbers.items():
        check_numbers(values, column)
    if "lower" in output:
        middle = next((output[each] for each in ESTIMATES if each in output), output["lower"])
        ordered = (output["lower"] <= middle) & (middle <= output["upper"])
        assert ordered.all(), f"the limits of {name} are out of order:\n{output[~ordered]}"
    for column, sign in [("survival", -1), ("incidence", 1), ("cumulative_hazard", 1)]:
        if column in output:
            same_curve = output["time"].diff() > 0
            assert (sign * output[column].diff()[same_curve] >= 0).all(), f"{column} turns back"
    if name == "cov_params":
        assert np.allclose(output, output.T) and np.linalg.eigvalsh(output).min() > 0


@check.register
def _(output: list, name):
    assert output, f"{name} is empty"
    for each in output:
        check(each, name)


@check.register
def _(output: dict, name):
    assert name == "draws" and output
    for values in output.values():
        check_numbers(values, name)


@check.register
def _(output: tuple, name):
    assert name == "warnings" and all(isinstance(each, Warning) for each in output)


@check.register
def _(output: Axes, name):
    drawn = [line.get_xydata() for line in output.lines]
    drawn += [each.get_offsets() for each in output.collections]
    assert any(len(each) and np.isfinite(each).all() for each in drawn), f"{name} drew nothing"
    assert output.get_xlabel() or output.get_ylabel(), f"{name} has no label"


@check.register
def _(output: Summary, name):
    # Effects without a variance have no correlation.
    check(re.sub(r"(?m)^rho\(.*", "", output.as_text()), name)
    assert max(map(len, output.as_text().splitlines())) <= 100
    assert "<table" in output.as_html() and r"\begin{tabular}" in output.as_latex()


@check.register
def _(output: Estimates, name):
    for each in (output, output.contrasts()) if name in COMPARED else (output,):
        table = each.table
        assert (table["df"] > 0).all(), f"{name} has no degrees of freedom"
        is_reference = (table["se"] == 0) & (table["estimate"] == each.description.no_effect)
        check(table[~is_reference].drop(columns="df"), name)
        check(each.summary(), name)


@check.register
def _(output: Subgroups, name):
    check(output.table[["estimate", "lower", "upper", "p"]], name)
    check(output.interactions["p"], "p")
    check(output.summary(), name)


@check.register
def _(output: Convergence, name):
    assert output.converged


@check.register
def _(output: Contrasts, name):
    check(output.summary(), name)
    check(output.summary_frame().rename(columns={"statistic": "t"}), name)


@check.register
def _(output: BootstrapResults, name):
    assert output.counts["ok"] == output.n_boot, output.failures
    # A replicate may put a variance at 0, which leaves it no correlation.
    check(output.replicates.filter(regex=r"^(?!rho\()"), name)
    check(output.summary(), name)


@check.register
def _(output: JointTest, name):
    check(output.summary(), name)
    for each in ("statistic", "df", "pvalue"):
        check(getattr(output, each), each)


@check.register
def _(output: ProfileLikelihood | RStar, name):
    check(output.summary(), name)
    lower, upper = output.conf_int()
    assert -np.inf < lower < output.estimate < upper < np.inf


@check.register
def _(output: SurvFitResults, name):
    check(output.cumulative_incidence([3, 10]), name)
