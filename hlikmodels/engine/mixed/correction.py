"""The error of an approximate marginal likelihood, and Laplace's method with that error removed.

Nearly all of the error arises among the rows of one level. So for each grouping factor, the other
terms are held at their predicted effects, and the approximation is set against the exact integral
over that factor's effects. Where the other terms vanish, that is all of the error.
"""

from dataclasses import replace

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.mixed import methods, quadrature
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.methods import Equations, Method, MixedPoint
from hlikmodels.engine.mixed.mode import Joint, MixedModel
from hlikmodels.engine.solvers.base import Submodel
from hlikmodels.engine.solvers.choice import choose_solver

_PRECISION = 0.01  # of a log-likelihood that is only compared
_NODES = 25  # for estimates, whose equations must not jump with a number that adapts


def can_correct(model: MixedModel) -> bool:
    """Whether there are several terms, and those of some grouping factor have an exact integral."""
    parts = (_only(model, numbers)[0] for numbers in _grouping_factors(model))
    smooth = model.regression.response.edges is None  # else nodes would cross an edge
    return smooth and len(model.effects.terms) > 1 and any(map(_exact_methods, parts))


def _corrected(laplace: Laplace) -> Equations:
    value, gradient, entries = methods.marginal(laplace)
    mode = laplace.mode.moved(laplace.mode.step)
    error, slopes = approximation_error(methods.LAPLACE, mode, adapts=False)
    return value + error, gradient + slopes, entries


# Its equations leave out that the terms which are held move with the parameters.
CORRECTED = Method("ML", _corrected, detail="Laplace, corrected for each factor")


@numerics
def approximation_error(method: Method, mode: Joint, adapts: bool = True) -> tuple[float, Floats]:
    """Return the exact marginal log-likelihood less the `method`'s, and its gradient."""
    value, gradient = 0.0, np.zeros(len(mode.x))
    for numbers in _grouping_factors(mode.model):
        model, effects, places = _only(mode.model, numbers)
        if not (ladder := _exact_methods(model)):
            continue
        others = mode.u.copy()
        others[effects] = 0
        shifts = mode.scaled_Z.predictor(others).reshape(model.regression.depth, -1)
        pairs = zip(model.regression.predictors.values(), shifts, strict=False)
        held = [replace(each, offset=each.offset + shift) for each, shift in pairs]
        model = replace(model, regression=model.regression.with_predictors(held))
        rough = exact = MixedPoint(method, model, mode.x[places], mode.v[effects])
        for finer in ladder if adapts else [m for m in ladder if m.nodes <= _NODES][-1:]:
            coarse, exact = exact, finer.at(model, rough.x, rough)
            if coarse is not rough and not abs(exact.value - coarse.value) > _PRECISION:
                break
        value += exact.value - rough.value
        gradient[places] += exact.gradient - rough.gradient
    return value, gradient


def _grouping_factors(model: MixedModel) -> list[list[int]]:
    """Number the terms with independent levels, together where their levels are the same."""
    factors: dict[bytes, list[int]] = {}
    separate = model.regression.response.independent_rows
    for number, term in enumerate(model.effects.terms):
        if term.law.independent_levels and (separate or not term.law.is_normal):
            factors.setdefault(term.codes.tobytes(), []).append(number)
    return list(factors.values())


def _only(whole: MixedModel, numbers: list[int]) -> tuple[MixedModel, Ints, Ints]:
    """Return the model of some terms, and the places of its effects and of its parameters."""
    part, places = Submodel(whole.effects, numbers), np.arange(len(whole.domain.lower))
    solver = choose_solver(whole.regression.response, part.effects)
    ranges = tuple(part.pick(whole.ranges))
    places = np.concatenate([places[: whole.theta_start], *part.pick(whole.thetas(places))])
    model = replace(whole, effects=part.effects, solver=solver, ranges=ranges)
    return model, part.positions, places


def _exact_methods(model: MixedModel) -> list[Method]:
    """List ever more exact ways to integrate over one grouping factor, if there are any."""
    if methods.has_closed_form(model):
        return [methods.CLOSED_FORM]
    # Beyond three effects, a rule that can be afforded errs as much as what it would correct.
    affordable = quadrature.can_integrate(model) and quadrature.dimensions(model) <= 3
    ladder = quadrature.node_ladder(model) if affordable else []
    return [quadrature.adaptive(model, nodes) for nodes in ladder]
