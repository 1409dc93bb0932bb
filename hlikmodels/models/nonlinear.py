"""Nonlinear regression, with random effects or without."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import in_span
from hlikmodels.engine.mixed.curve_mode import is_one_grouping
from hlikmodels.engine.predictor import Predictor
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.spec import Options, Spec
from hlikmodels.exceptions import HlikWarning
from hlikmodels.formula.columns import Frame
from hlikmodels.formula.expression import Expression
from hlikmodels.formula.nonlinear import INPUTS, CurveDesign, predictor_of
from hlikmodels.formula.spelling import nearest
from hlikmodels.formula.syntax import parse
from hlikmodels.inference.curves import CurveInference
from hlikmodels.models.base import Model, offset_of
from hlikmodels.models.bases import orthonormal_basis
from hlikmodels.models.curve_starts import Sample, starting_levels, undetermined
from hlikmodels.models.descriptions.nonlinear import CurveDescriber
from hlikmodels.models.families.base import effects_by_predictor, rows_named
from hlikmodels.models.identifiability import refuse_unidentifiable
from hlikmodels.reporting.formatting import listing
from hlikmodels.responses.nonlinear import Curve
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.nonlinear import LabelledCurve, MixedNonlinearResults, NonlinearResults
from hlikmodels.results.prediction.nonlinear import CurveRequests

METHODS = ("ML", "LB", "REML")
LEAST_INTEGRATED, MOST_INTEGRATED = 50, 4  # subjects and their effects, for quadrature by default
_FEW_ROWS = 8  # of a subject, below which it takes more nodes
_VAGUEST = 1e5  # a standard error, as a multiple of its parameter
_RIDGE = 1e-4  # an eigenvalue of the correlations of the mean's slopes, where a search has failed


class Nonlinear(Model[NonlinearResults]):
    """A nonlinear regression with normal errors, whose parameters may have random effects.

    Parameters
    ----------
    formula : str
        The outcome and its mean, in ordinary arithmetic: ``"y ~ a * exp(-k * time)"``. Names that
        are not columns are parameters. The mean may call R's self-starting curves: ``SSlogis``,
        ``SSfpl``, ``SSgompertz``, ``SSweibull``, ``SSasymp``, ``SSasympOff``, ``SSasympOrig``,
        ``SSmicmen``, ``SSbiexp`` and ``SSfol``.
    data, context
        As for `GLM`.
    parameters : dict, optional
        Formulas such as ``{"k": "~ weight + (1|id)"}``, with covariates, offsets and random terms.
        The key ``"a + k"`` gives both one formula. A parameter without one is a constant.
    start : dict, optional
        A typical value of each parameter. Those of self-starting curves need none, nor do those
        in which the mean is linear.
    correlated : bool or list, optional
        Whether the effects that one grouping has on different parameters are correlated; by
        default they are. ``["a", "k"]`` correlates only those, and a list of lists makes blocks.
    dispersion : str, optional
        A formula such as ``"~ assay"`` for the logarithm of the residual variance.
    weights : str or array_like, optional
        Precisions, which divide the residual variance.

    Notes
    -----
    Without random terms `fit` gives least squares, as `nls` does. With them its methods are "ML",
    which is Laplace's approximation as in `nlmer` unless ``quadrature=`` is given; "REML"; and
    "LB", Lindstrom and Bates's method as in `nlme`. The default is "ML", by quadrature where one
    grouping of 50 levels or more has all the effects, and they are at most 4.

    Examples
    --------
    >>> import hlikmodels as hm
    >>> model = hm.Nonlinear(
    ...     "circumference ~ SSlogis(age, Asym, xmid, scal)",
    ...     hm.datasets.load("orange"),
    ...     parameters={"Asym": "~ (1|Tree)"},
    ... )
    >>> model.fit().params.round(1).to_dict()
    {'Asym': 192.1, 'xmid': 727.9, 'scal': 348.1}
    """

    design: CurveDesign
    response: Curve
    likelihood = "nonlinear model"
    describer = CurveDescriber
    requests = CurveRequests
    result_classes = NonlinearResults, MixedNonlinearResults

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        parameters: Mapping[str, str] | None = None,
        start: Mapping[str, float] | None = None,
        correlated: bool | Sequence[str] | Sequence[Sequence[str]] = True,
        dispersion: str | None = None,
        weights: Any = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        outcome, right = parse(formula)
        if outcome is None:
            raise right.error("The formula needs an outcome before the ~, as in 'y ~ a * x^b'.")
        self.parameters, self.start = _formulas(parameters), _starts(start)
        self.formulas = {} if dispersion is None else {"dispersion": dispersion}
        self._columns = list(Frame(data).labels)
        outside = context if isinstance(context, Mapping) else {}
        self.mean = mean = Expression(right, self._columns, self.parameters | self.start, outside)
        blocks = _blocks(correlated, mean.parameters)
        self.correlated = correlated if isinstance(correlated, bool) else [[*x] for x in blocks]
        reading = {"weights": weights, "context": context}
        self.design = design = CurveDesign.build(
            formula, outcome, mean, data, self.parameters, blocks, dispersion, **reading
        )
        # Stated in full, so that the model is the same on data with other columns.
        self.parameters = {name: self.parameters.get(name, "~ 1") for name in mean.parameters}
        self._check([] if correlated is True else [name for x in blocks for name in x])
        names, inputs = tuple(map(predictor_of, mean.parameters)), design.joined[INPUTS].X.T.copy()
        self.response = Curve(design.values.values, mean.function, inputs, names, design.weights)
        self.further = {x: Predictor(y.X, offset_of(y)) for x, y in design.predictors.items()}
        if self._by_least_squares:
            self.further["dispersion"] = Predictor.known(0.0)
        self._prepare()

    @property
    def specification(self) -> str:
        """The model on one line: its mean, its other formulas, and any correlated effects."""
        given = {x: y for x, y in (self.parameters | self.formulas).items() if y != "~ 1"}
        joined = [term.name for term in self.design.random if len(set(term.predictors)) > 1]
        return "; ".join([self.design.formula, *map(" ".join, given.items()), *joined])

    @property
    def _by_least_squares(self) -> bool:
        return not (self.design.random or self.formulas)

    def _check(self, correlated: Sequence[str]) -> None:
        design, spread = self.design, self.design.predictors.get("dispersion")
        if design.values.levels is not None or design.values.trials is not None:
            raise ValueError(f"{design.values.name} must be a measurement, with normal errors.")
        if spread and (spread.random or any(term.smooths for term in spread.terms)):
            raise ValueError("In a nonlinear model, dispersion= takes no random or smooth terms.")
        for name in correlated:
            if design.random and not design.predictors[predictor_of(name)].random:
                raise ValueError(f"correlated= names {name}, whose formula has no random term.")

    @property
    def regression(self) -> Regression:
        further = dict(self.further)
        first = further.pop(self.response.names[0])
        return Regression(self.response, first.X, first.offset, further)

    def _use_rows(self) -> None:
        design, response, n = self.design, self.response, self.response.n
        if n <= len(design.names):
            raise ValueError(
                f"{listing(self.mean.parameters)} have {len(design.names)} coefficients, which "
                f"need more rows than the {n} that are complete."
            )
        if np.ptp(response.y) == 0:
            raise ValueError(f"{design.values.name} is the same in every row, so it has no curve.")
        levels = self._starting_levels()
        means, slopes = response.mean([np.full(n, x) for x in levels])
        if (bad := ~np.isfinite(means + np.sum(slopes, axis=0))).any():
            raise ValueError(
                f"The mean or its slope is not finite in {rows_named(design, bad)}, at "
                f"{self._in_words(levels)}. Give other values in start=, or leave out the rows."
            )
        self._refuse_undetermined(levels, slopes)
        # An exact fit must still leave a variance that tolerances can be measured against.
        spread = response.weighted((response.y - means) ** 2).mean()
        log_variance = float(np.log(max(spread, 1e-8 * response.weighted(response.y**2).mean())))
        self.response = replace(response, levels=(*levels, log_variance))
        if self._by_least_squares:
            self.further = {**self.further, "dispersion": Predictor.known(log_variance)}
        elif given := design.predictors.get("dispersion"):
            basis = orthonormal_basis(given.X, given.names, f"dispersion={given.formula!r}")
            scale = Predictor(given.X @ basis, offset_of(given), basis=basis)
            self.further = {**self.further, "dispersion": scale}
        if design.random:
            self._build_effects(np.array(slopes))

    def _starting_levels(self) -> Floats:
        mean, response = self.mean, self.response
        sample = Sample(response.y, response.inputs, response.weighted(np.ones(response.n)) ** 0.5)
        levels = starting_levels(mean, sample, self.start)
        if lacking := [x for x, y in zip(mean.parameters, levels, strict=True) if np.isnan(y)]:
            slips = ((x, nearest(x, self._columns)) for x in mean.parameters if x not in self.start)
            hints = [f" If {x} is meant to be the column {y}, correct it." for x, y in slips if y]
            example = ", ".join(f"{name!r}: ..." for name in lacking)
            raise ValueError(
                f"No starting value can be found for {listing(lacking, len(lacking))}. Give a "
                f"typical value, as in start={{{example}}}.{''.join(hints)}"
            )
        return levels

    def _in_words(self, levels: Floats) -> str:
        pairs = zip(self.mean.parameters, levels, strict=True)
        return ", ".join(f"{name} = {value:.4g}" for name, value in pairs)

    def _refuse_undetermined(self, levels: Floats, slopes: Sequence[Floats]) -> None:
        """Raise if some parameters can make up for one another: everywhere, or at the `levels`."""
        response = self.response
        designs = [self.further[name].X for name in response.names]
        if not (lost := undetermined(slopes, designs)):
            return
        # Covariates may tell apart what one value of each parameter does not.
        rng, moved = np.random.default_rng(0), []
        for level, X in zip(levels, designs, strict=True):
            shift = X @ rng.uniform(0.5, 1, X.shape[1])
            moved.append(level + 0.2 * (abs(level) or 1) * shift / (np.abs(shift).max() or 1))
        elsewhere = np.nan_to_num(response.mean(moved)[1], posinf=0, neginf=0)
        if not undetermined([*elsewhere], designs) and any(X.shape[1] > 1 for X in designs):
            return
        raise self._undetermined(lost, levels)

    def _undetermined(self, lost: Sequence[int], levels: Floats) -> ValueError:
        which = listing([self.mean.parameters[k] for k in lost], len(lost))
        fault = "they make up for one another" if len(lost) > 1 else "it hardly moves the mean"
        return ValueError(
            f"The data do not determine {which}: near {self._in_words(levels)}, {fault}. Hold or "
            "drop a parameter, or use a curve whose whole shape the data show. If those values "
            "are far off, give better ones in start=."
        )

    def _fitted(
        self, spec: Spec, inference: str
    ) -> tuple[NonlinearResults, tuple[HlikWarning, ...]]:
        """Refuse a search that has run off along a ridge, or on to a plateau."""
        results, warnings = super()._fitted(spec, inference)
        regression, response = spec.regression, self.response
        eta = regression.predictor(np.nan_to_num(results.params.to_numpy()))
        values = eta.reshape(response.mean_predictors, -1)
        (means, slopes), levels = response.mean([*values]), values.mean(axis=1)
        noise, sizes = np.std(response.y - means), 1 + np.abs(levels)
        flat = _VAGUEST * sizes * np.linalg.norm(slopes, axis=1) < noise
        lost = [k for k in np.flatnonzero(flat).tolist() if not response.function.linear_among([k])]
        if not (lost or results.converged) and np.isfinite(slopes).all():
            lost = undetermined(slopes, [each.X for each, _ in regression.means], _RIDGE)
        if lost:
            raise self._undetermined(lost, levels)
        return results, warnings

    def _build_effects(self, slopes: Floats) -> None:
        design, regression = self.design, self.regression
        self.effects, self.layouts = effects_by_predictor(design, regression)
        # What the effects do to the mean is, to first order, a linear mixed model.
        terms = [replace(x, values=x.values * slopes[[*x.predictors]].T) for x in design.random]
        refuse_unidentifiable(replace(design, random=tuple(terms)), regression, "gaussian")

    def _default_method(self) -> tuple[str | None, int | str | None]:
        """Laplace's bias stays as subjects are added, while the standard errors shrink."""
        if self.effects is None or not is_one_grouping(self.effects):
            return "ML", None
        width, levels = sum(law.width for law in self.effects.laws), self.effects.laws[0].levels
        if levels < LEAST_INTEGRATED or width > MOST_INTEGRATED:
            return "ML", None
        return "ML", 5 if width <= 2 and self.response.n < _FEW_ROWS * levels else 3

    def _options(self, method: str | None, quadrature: int | str | None, firth: bool) -> Options:
        if firth:
            raise ValueError("Firth's penalty is not defined for a nonlinear model.")
        if self.effects is None:
            self._refuse_mixed_method(method, quadrature)
            return Options(pearson=self._by_least_squares)
        name = str(method or "ML").upper().replace(" ", "")
        if name.replace("HL(1,1)", "REML") not in METHODS:
            self._refuse_method(repr(method))
        if name != "ML" and quadrature is not None:
            raise ValueError(f"quadrature= goes with method='ML', not with method={method!r}.")
        return Options(name, quadrature)

    def _refuse_method(self, given: str) -> NoReturn:
        known = ", ".join(map(repr, METHODS))
        raise ValueError(f"A nonlinear mixed model has the methods {known}, and not {given}.")

    def _posterior_spec(self, quadrature: int | str | None, firth: bool) -> Spec:
        self._refuse_method("'average' or 'Gibbs'")

    def _penalised_spec(self, method: str | None) -> Spec:
        raise ValueError("A nonlinear model has no penalised fit.")

    def why_no_special_case(self, smaller: Model[Any]) -> str:
        if reason := super().why_no_special_case(smaller):
            return reason
        small: Any = smaller
        if small.mean.node.bare.key != self.mean.node.bare.key:
            return (
                "their means differ. To test a parameter at a value, use tests() on the larger; "
                "otherwise compare their AIC"
            )
        for name, own in zip(self.mean.parameters, self.response.names, strict=True):
            few, many = small.further[own], self.further[own]
            gap = np.broadcast_to(few.offset - many.offset, len(few.X))
            if not in_span(many.X, np.column_stack([few.X, gap]), 1e-6):
                return f"the smaller one's formula for {name} is no special case of the larger's"
        return ""

    def _labelled(self, fit: Fit, inference: str) -> LabelledFit:
        labelled = LabelledCurve.of(self, fit, inference)
        chosen = CurveInference(fit, self.design.constant_columns, inference)
        return replace(labelled, inference=chosen)


def _formulas(given: Any) -> dict[str, str]:
    """Read ``parameters=``, whose keys may join several names by +."""
    found: dict[str, str] = {}
    if not isinstance(given, Mapping | None):
        raise ValueError(
            "parameters= must be a dict of formulas, as in {'Asym': '~ arm + (1|id)'}."
        )
    for key, formula in (given or {}).items():
        if not isinstance(formula, str):
            raise ValueError(
                f"The formula of {key} must be text, such as '~ (1|id)'. Values go in start=."
            )
        for name in (x.strip().strip("`") for x in str(key).split("+")):
            if name in found:
                raise ValueError(f"parameters= gives {name} two formulas.")
            found[name] = formula
    return found


def _starts(given: Any) -> dict[str, float]:
    if not (given is None or hasattr(given, "items")):
        raise ValueError("start= must be a dict of values by name, as in {'Asym': 200}.")
    found = {} if given is None else dict(given.items())
    for name, value in found.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise ValueError(f"The start of {name} must be one finite number, not {value!r:.40}.")
    return {name: float(value) for name, value in found.items()}


def _blocks(given: Any, parameters: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Read ``correlated=`` as sets of parameters."""
    if isinstance(given, bool):
        return [parameters] if given else []
    lists = list | tuple
    if not isinstance(given, lists):
        raise ValueError(f"correlated={given!r} must be True, False or a list of parameters.")
    blocks = [tuple(x) for x in given] if all(isinstance(x, lists) for x in given) else [(*given,)]
    named = [name for block in blocks for name in block]
    for name in named:
        if name not in parameters or named.count(name) > 1:
            raise ValueError(
                f"correlated= may name each of {listing(parameters, len(parameters))} once, and "
                f"has {name!r}{' twice' * (name in parameters)}."
            )
    return blocks
