"""Results of penalised fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels._version import __version__
from hlikmodels.engine.optimise import Convergence
from hlikmodels.engine.penalised import path
from hlikmodels.engine.penalised.penalty import Estimate, Standardised
from hlikmodels.exceptions import ConvergenceWarning, HlikWarning
from hlikmodels.inference.tuning import Tuning
from hlikmodels.responses.negative_binomial import NegativeBinomialResponse
from hlikmodels.results.fitted import Fitted
from hlikmodels.results.plots import paths
from hlikmodels.results.reporting import formatting as fmt
from hlikmodels.results.reporting.document import Block, Facts, Note, Summary, Table
from hlikmodels.results.reporting.formatting import flat_names, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WHY_NO_TESTS = (
    "A penalised fit has no standard errors, intervals or p-values. The penalty biases the "
    "estimates towards 0, and any selection used these same data, so the usual formulas would "
    "overstate the evidence. So would a refit of the selected terms; test them on new data."
)
_MOST_SHOWN = 50
_INFERENCE = {"bse", "tvalues", "pvalues", "conf_int", "cov_params", "tests", "t_test", "wald_test"}
_UNCERTAINTY = ["se", "lower", "upper"]
# What the model's ordinary results can tell from the estimates alone.
_BORROWED = (
    "fittedvalues",
    "n_events",
    "variance_components",
    "random_effects",
    "baseline_hazard",
    "survival_function",
    "cumulative_incidence",
)


@dataclass(frozen=True)
class Trace:
    """The fits along a path, the one that `failed` and so ended it, and the criterion at each."""

    estimates: list[Estimate]
    failed: Estimate | None = None
    tuning: Tuning | None = None

    @property
    def alphas(self) -> Floats:
        return np.array([each.alpha for each in self.estimates])

    def coefficients(self, problem: Standardised, names: pd.Index) -> pd.DataFrame:
        index = pd.Index(self.alphas, name="alpha")
        return pd.DataFrame(path.coefficients(problem, self.estimates), index, names.copy())


def early_end(failed: Estimate) -> str:
    """Say why a path stopped."""
    return f"The path ends above alpha = {failed.alpha:.3g}, where {failed.convergence.message}."


class RegularizedResults(Fitted):
    """A penalised fit. It cannot be changed, and can be pickled.

    Where the model's ordinary results have them, so do these, without standard errors or limits:
    ``fittedvalues``, ``variance_components``, ``random_effects()``, ``baseline_hazard()``,
    ``survival_function()``, ``cumulative_incidence()``, and a ``scale`` that is part of the
    likelihood.

    Attributes
    ----------
    model : object
        The model that was fitted.
    nobs : int
        The rows used.
    penalty : str
        "ridge", "elastic net", "lasso", "adaptive lasso" or "SCAD".
    alpha, L1_wt : float
        The strength of the penalty, given or chosen, and the share of it that is not ridge.
    llf : float
        The log-likelihood at the estimates, without the penalty; with random effects the marginal.
    convergence : Convergence
    """

    penalty: str
    alpha: float
    L1_wt: float
    llf: float
    convergence: Convergence

    def __init__(
        self,
        held: Any,
        problem: Standardised,
        penalty: str,
        standardize: bool,
        trace: Trace,
        chosen: Estimate,
    ) -> None:
        super().__init__(
            held.model,
            held.nobs,
            penalty=penalty,
            alpha=chosen.alpha,
            L1_wt=problem.penalty.l1,
            llf=float(held._fit.loglike),
            convergence=chosen.convergence,
        )
        self._held, self._trace, self._free = held, trace, problem.free
        self._path = trace.coefficients(problem, held._names)
        self._spread = problem.scale if standardize else None
        self._title = f"{held._title}, {penalty} penalty"

    def __getattr__(self, name: str) -> Any:
        # A scale is known only where the likelihood itself estimates it.
        if name not in _BORROWED and not (name == "scale" and len(self._held._fit.own)):
            reason = f" {WHY_NO_TESTS}" * (name in _INFERENCE)
            raise AttributeError(f"These results have no {name!r}.{reason}")
        found = getattr(self._held, name)
        if not callable(found):
            return _estimates_only(found)
        return lambda *arguments, **options: _estimates_only(found(*arguments, **options))

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the units of the data; exactly 0 if not selected."""
        return self._held.params

    @property
    def selected(self) -> list[Any]:
        """The names of the coefficients that are not 0, without intercepts."""
        return list(self._held._names[(self.params != 0) & ~self._held._intercepts])

    @property
    def converged(self) -> bool:
        """Whether the fit reached its solution."""
        return self.convergence.converged

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients at each alpha that was tried, from the strongest penalty down."""
        return self._path.copy()

    @property
    def tuning(self) -> pd.DataFrame:
        """By alpha: the ``criterion``, its ``se`` if cross-validated, ``nonzero``, ``llf``."""
        found = self._tuning
        columns = {"criterion": found.values} | ({"se": found.errors} if found.folds else {})
        columns["nonzero"] = np.count_nonzero(self._path.loc[:, ~self._held._intercepts], axis=1)
        columns["llf"] = np.array([each.loglike for each in self._trace.estimates])
        return pd.DataFrame(columns, self._path.index.copy())

    @property
    def alpha_min(self) -> float:
        """The alpha at which the criterion is least."""
        return float(self._path.index[self._tuning.best])

    @property
    def alpha_1se(self) -> float:
        """The largest alpha whose cross-validated deviance is within one SE of the least."""
        if not self._tuning.folds:
            raise ValueError("alpha was chosen by BIC, which has no standard error; see alpha_min.")
        return float(self._path.index[self._tuning.cautious])

    @cached_property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The warnings that the fit raised; the summary repeats them."""
        texts, found, failed = [], self._trace.tuning, self._trace.failed
        if not self.converged:
            texts.append(
                f"The fit did not converge: {self.convergence.message}. Do not rely on these "
                "numbers; try a larger alpha."
            )
        if found is not None and found.failures:
            texts.append(
                f"Cross-validation left out {len(found.failures)} of {found.folds} folds, which "
                f"failed. {found.failures[0]}"
            )
        if failed is not None and self._at_the_end:
            texts.append(f"{early_end(failed)} A smaller alpha might have been better.")
        return (*self.model.design.warnings, *map(ConvergenceWarning, texts))

    def predict(self, newdata: Any = None, *arguments: Any, **options: Any) -> Any:
        """Predict as the model's ordinary results do, but without standard errors or intervals.

        Parameters
        ----------
        newdata : DataFrame, optional
            By default the data of the fit.
        *arguments, **options
            As for the ``predict`` of ``model.fit()``, such as ``kind`` and ``random``.
        """
        if options.get("se") or options.get("interval"):
            raise ValueError(WHY_NO_TESTS)
        return _estimates_only(self._held.predict(newdata, *arguments, **options))

    def plot_path(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the coefficients against alpha, and return the matplotlib axes.

        Parameters
        ----------
        ax : matplotlib axes, optional
        """
        marks, shown = self._marks, self._path.set_axis(flat_names(self._held._names), axis=1)
        label = "Coefficient" if self._spread is None else "Coefficient per standard deviation"
        shown = (shown if self._spread is None else shown * self._spread).loc[
            :, ~self._held._intercepts
        ]
        return paths.plot_path(shown, label, self.alpha, marks, ax)

    def plot_tuning(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the cross-validated deviance, or BIC, against alpha; return the matplotlib axes.

        Parameters
        ----------
        ax : matplotlib axes, optional
        """
        label = "Held-out " * bool(self._tuning.folds) + self._tuning.name
        return paths.plot_tuning(self.tuning, label, self._marks, ax)

    def summary(self) -> Summary:
        """Return the penalty, how it was chosen and the non-zero coefficients, ready to print."""
        held, params = self._held, self.params
        order = np.argsort(
            -np.abs(params.to_numpy() * (1 if self._spread is None else self._spread))
        )
        order = order[np.argsort(~self._free[order], kind="stable")]
        shown = np.sort(order[params.to_numpy()[order] != 0][:_MOST_SHOWN])
        blocks: list[Block] = [Facts([*self._facts(), ("Version", f"hlikmodels {__version__}")])]
        if len(shown):
            cells = pd.DataFrame({"coef": fmt.column(params.iloc[shown])}, params.index[shown])
            if held._ratio:
                with np.errstate(over="ignore"):
                    cells[held._ratio] = [fmt.number(x) for x in np.exp(params.iloc[shown])]
            if (self._free & ~held._intercepts).any():
                cells["penalised"] = np.where(self._free[shown], "no", "yes")
            blocks.append(Table(cells, "Coefficients"))
        if self.model.effects is not None:
            blocks.append(Table(self.variance_components.apply(fmt.column), "Variance components"))
        blocks += [Note(text) for text in self._remarks(len(shown))]
        blocks += [Note(str(warning), warning=True) for warning in self.warnings]
        return Summary(self._heading, blocks)

    @property
    def _tuning(self) -> Tuning:
        if self._trace.tuning is None:
            raise ValueError("alpha was given, so there was no search along a path; leave it out.")
        return self._trace.tuning

    @property
    def _marks(self) -> dict[str, float]:
        return {"min": self.alpha_min} | ({"1 SE": self.alpha_1se} if self._tuning.folds else {})

    @property
    def _at_the_end(self) -> bool:
        """Whether the criterion was still falling at the smallest alpha."""
        found = self._trace.tuning
        return found is not None and bool(np.isnan(found.values[found.best + 1 :]).all())

    def _facts(self) -> list[tuple[str, str]]:
        held, found = self._held, self._trace.tuning
        facts = held._data_facts()
        if self.model.effects is not None:
            facts.append(("Method", f"penalised {held.method}"))
        mixture = f", L1_wt = {self.L1_wt:g}" * (0 < self.L1_wt < 1)
        facts.append(("Penalty", f"alpha = {fmt.number(self.alpha)}{mixture}"))
        facts.append(("Standardised", "no" if self._spread is None else "yes"))
        if found is not None:
            rule = "minimum" if self.alpha == self.alpha_min else "one-SE rule"
            how = f"{found.folds}-fold cross-validation, {rule}" if found.folds else found.name
            facts.append(("Chosen by", how))
        response, own = self.model.response, held._fit.own
        if isinstance(response, NegativeBinomialResponse):
            if response.is_common:
                facts.append(("Shape theta", fmt.number(1 / response.alphas(own)[0])))
        elif len(own):
            facts.append(("Scale", listing(map(fmt.number, np.ravel(self.scale)))))
        count = f"{len(self.selected):,} of {np.count_nonzero(~held._intercepts):,}"
        return [*facts, ("Non-zero", count), ("Log-likelihood", f"{self.llf:.3f}")]

    def _remarks(self, shown: int) -> list[str]:
        remarks, zero = [], (self.params == 0).to_numpy()
        if zero.any():
            remarks.append(f"Exactly 0: {listing(flat_names(self._held._names[zero]))}.")
        if shown < np.count_nonzero(~zero):
            remarks.append(f"The table has the {shown} largest effects; params has them all.")
        if self._at_the_end:
            remarks.append("The criterion is least at the smallest alpha; alphas= can go further.")
        return [*remarks, WHY_NO_TESTS]


def _estimates_only(found: Any) -> Any:
    if isinstance(found, pd.DataFrame):
        return found.drop(columns=_UNCERTAINTY, errors="ignore")
    return found
