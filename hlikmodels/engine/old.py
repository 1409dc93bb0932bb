# mypy: ignore-errors
# ruff: noqa
"""The names of the classes that estimated in their constructors, until their users have moved."""

import numpy as np

from hlikmodels.engine.deferred import holds


class _Kind(type):
    def __instancecheck__(cls, fit):
        return cls.test(fit)

    def __call__(cls, *arguments, **options):
        return cls.make(*arguments, **options)


def _fixed(regression, firth=False):
    from hlikmodels.engine.estimate import Spec, estimate

    return estimate(Spec(regression).with_options(firth=firth))


def _mixed(regression, effects, method=None):
    from hlikmodels.engine.estimate import Spec
    from hlikmodels.engine.mixed.fit import fit_mixed

    return fit_mixed(Spec(regression, effects).with_options(method=method))


def _user(function):
    from hlikmodels.engine.user.fit import estimate_user

    return estimate_user(function)


def _user_mixed(*arguments):
    from hlikmodels.engine.user.mixed_fit import Options, estimate_user_mixed

    return estimate_user_mixed(*arguments[:4], Options(*arguments[4:]))


def _incomplete(*arguments):
    from hlikmodels.engine.incomplete.fit import MultivariateSpec, estimate_multivariate

    return estimate_multivariate(MultivariateSpec(*arguments))


def _conditional(fit, x):
    from hlikmodels.engine.bayes.conditional import conditional_fit

    return conditional_fit(getattr(fit, "mixed", fit), x)


def _held(problem, chosen, size):
    from hlikmodels.engine.penalised.held_fit import held_fit

    return held_fit(problem, chosen)


def _held_mixed(s, chosen):
    from hlikmodels.engine.penalised.held_fit import held_mixed_fit

    return held_mixed_fit(s.problem, chosen, s.model, s.method, s.ml_method)


_KINDS = {
    "FixedFit": (lambda f: holds(f, "fixed") and f.has_likelihood, _fixed),
    "MixedFit": (lambda f: holds(f, "mixed"), _mixed),
    "RegressionFit": (lambda f: holds(f, "mixed") or holds(f, "fixed"), None),
    "UserFit": (lambda f: holds(f, "user") and not f.is_mixed, _user),
    "UserMixedFit": (lambda f: holds(f, "user") and f.is_mixed, _user_mixed),
    "IncompleteFit": (lambda f: holds(f, "incomplete"), _incomplete),
    "ConditionalFit": (None, _conditional),
    "HeldFit": (lambda f: not f.has_likelihood and not f.has_spec and not holds(f, "user"), _held),
    "HeldMixedFit": (None, _held_mixed),
    "RecentredFit": (lambda f: holds(f, "mixed") and f.mixed.drift is not None, None),
    "DispersedFit": (lambda f: np.isfinite(f.residual_df), None),
    "DoubleFit": (lambda f: f.spread is not None, None),
    "ExtendedFit": (lambda f: f.method_name == "EQL" and f.has_likelihood, None),
    "SeparateFits": (lambda f: bool(f.parts), None),
}
_CLASSES = {
    name: _Kind(name, (), {"test": staticmethod(test), "make": staticmethod(make)})
    for name, (test, make) in _KINDS.items()
}


def old_name(name):
    if name in _CLASSES:
        return _CLASSES[name]
    if name.endswith("Surface") or name in ("NATURAL", "with_dispersion"):
        return object
    if name == "log_determinant":
        from hlikmodels.engine.linalg import log_determinant

        return log_determinant
    if name == "as_extended":
        from hlikmodels.engine.variants.recast import Spec, as_extended

        return lambda regression: as_extended(Spec(regression)).regression
    raise AttributeError(name)


def old_member(fit, name):
    if name.startswith("_"):
        raise AttributeError(name)
    if name == "at_maximum":
        return fit.likelihood.maximum[0][: len(fit.coefficients)], fit.likelihood.maximum[1]
    if name == "refit":
        return fit.likelihood.maximise
    if name == "predicted_effects":
        return list(zip(fit.random.effect_estimates, fit.random.effect_errors))
    if name == "boundary":
        return fit.parameters.boundary[: len(fit.coefficients)]
    if name == "ancillary_covariance":
        from hlikmodels.engine.variants.recast import _deviance_covariance

        return fit.spread.covariance if fit.spread else _deviance_covariance(fit.mixed)
    for place in ("random", "mixed", "fixed", "user", "incomplete"):
        if holds(fit, place) and name in dir(getattr(fit, place)):
            return getattr(getattr(fit, place), name)
    raise AttributeError(name)
