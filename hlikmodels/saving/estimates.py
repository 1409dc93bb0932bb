"""The estimates of a fit in a file: in the user's coordinates, with nothing of the rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NoReturn

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.deferred import amended
from hlikmodels.engine.fit import Fit, Parameters, RandomEstimates
from hlikmodels.engine.mixed.solution import Likelihoods
from hlikmodels.engine.optimise import Convergence
from hlikmodels.engine.smoothing.record import FittedSmooth, Smoothing
from hlikmodels.exceptions import NO_ROWS
from hlikmodels.latent.base import Components
from hlikmodels.results.effects.layout import Layout

Form = Mapping[str, Any]

# The members of a file, and the fields of `Fit` that they hold. Every fit has the first.
_REPORTED = {
    "coefficients": "coefficients",
    "covariance": "covariance",
    "aliased": "aliased",
    "infinite": "separation",
    "directions": "directions",
    "loglike": "loglike",
    "parameter_count": "parameter_count",
    "method": "method_name",
    "approximation": "approximation",
    "restricted": "is_restricted_gaussian",
    "robust": "robust",
    "firth": "firth",
    "residual_df": "residual_df",
    "dispersion": "dispersion",
}
_WITHOUT_DATA = {
    "covariance_root": "root",
    "model_covariance": "plain_covariance",
    "undetermined": "flat",
    "loglike_correction": "loglike_error",
    "exact": "is_exact",
    "rows_on_edge": "edge_rows",
}


def saved_estimates(
    fit: Fit, layouts: Sequence[Sequence[Layout]], *, errors: bool = True, whole: bool = True
) -> dict[str, Any]:
    """Describe a fit; the `whole` of it if there will be no rows to find the rest from.

    `layouts` are those of the random terms of the mean, and then those of the dispersion.
    """
    parameters, p = fit.parameters, len(fit.coefficients)
    names = _REPORTED | (_WITHOUT_DATA if whole and errors else {})
    form = _available(fit, names if errors else names | {"covariance": None})
    form["convergence"] = asdict(fit.convergence)
    form["further"] = {
        name: parameters.estimates[span]
        for name, span in parameters.blocks.items()
        if name != "coefficients"
    }
    form["boundary"] = parameters.boundary
    if (smoothing := fit.smoothing).terms:
        form["smooths"] = {"terms": list(map(asdict, smoothing.terms)), "basis": smoothing.basis}
    if whole and errors:
        form["bounds"] = parameters.bounds
    if errors and len(parameters.estimates) > p and (whole or fit.is_mixed):
        root = "root" if whole else None
        form |= _available(parameters, {"full_covariance": "covariance", "full_root": root})
    if fit.is_mixed:
        form["random"] = _saved_terms(fit.random, layouts[0], errors, whole)
        if whole and errors:
            form["likelihoods"] = asdict(fit.random.likelihoods)
    if fit.spread is not None:
        form["dispersion_model"] = saved_estimates(
            fit.spread, layouts[1:], errors=errors, whole=whole
        )
    return form


def _available(record: Any, names: Mapping[str, str | None]) -> dict[str, Any]:
    form = {}
    for member, field in names.items():
        with suppress(ValueError):  # what the fit refuses, the loaded one will refuse too
            if field is not None:
                form[member] = getattr(record, field)
    return form


def _saved_terms(
    random: RandomEstimates, layouts: Sequence[Layout], errors: bool, whole: bool
) -> list[dict[str, Any]]:
    terms = []
    for k, (layout, part) in enumerate(zip(layouts, random.components, strict=True)):
        term = {
            "components": part.labels,
            "estimates": part.estimates,
            "boundary": part.boundary,
            "effects": listed(random.effect_estimates[k], layout),
        }
        if errors:
            term["errors"] = random.component_errors[k]
        if errors and whole:
            term["effect_errors"] = listed(random.effect_errors[k], layout)
        terms.append(term)
    return terms


def record_of(form: Form, layouts: Sequence[Sequence[Layout]]) -> Fit:
    """Undo `saved_estimates`: return a fit that has no rows."""
    fields = _fields(form, _REPORTED | _WITHOUT_DATA)
    blocks = {"coefficients": form["coefficients"], **form["further"]}
    ends = pairwise(accumulate(map(len, blocks.values()), initial=0))
    estimates, p = np.concatenate(list(blocks.values())), len(form["coefficients"])
    shapes = {form[name].shape for name in ("aliased", "infinite")}
    if shapes != {(p,)} or form["boundary"].shape != estimates.shape:
        raise ValueError("its estimates differ in number")
    covariance = fields.setdefault("covariance", partial(_no_errors, p))
    spans = dict(zip(blocks, (slice(*each) for each in ends), strict=True))
    fields["parameters"] = Parameters(
        estimates,
        spans,
        form.get("full_covariance", covariance if len(estimates) == p else _not_saved),
        form.get("full_root", form.get("covariance_root") if len(estimates) == p else None),
        form["boundary"],
        form.get("bounds"),
    )
    if smooths := form.get("smooths"):
        terms = tuple(FittedSmooth(**each) for each in smooths["terms"])
        fields["smoothing"] = Smoothing(terms, smooths["basis"])
    if "random" in form:
        fields["random"] = _random(form, layouts[0])
    if "dispersion_model" in form:
        fields["spread"] = record_of(form["dispersion_model"], layouts[1:])
    return Fit(**fields)


def _fields(form: Form, names: Mapping[str, str]) -> dict[str, Any]:
    fields = {field: form[member] for member, field in names.items() if member in form}
    return fields | {"convergence": Convergence(**form["convergence"])}


def _no_errors(p: int) -> Floats:
    return np.broadcast_to(0.0, (p, p))


def _not_saved() -> NoReturn:
    raise ValueError(NO_ROWS)


def _random(form: Form, layouts: Sequence[Layout]) -> RandomEstimates:
    terms = form["random"]

    def by_level(member: str) -> list[Floats]:
        pairs = zip(terms, layouts, strict=True)
        return [term[member].reshape(len(layout.columns), -1) for term, layout in pairs]

    def unknown(term: Form) -> Floats:
        return np.full(len(term["estimates"]), np.nan)

    effects = by_level("effects")
    return RandomEstimates(
        [term["estimates"] for term in terms],
        [
            Components(t["components"], t["estimates"], np.eye(len(t["estimates"])), t["boundary"])
            for t in terms
        ],
        [term.get("errors", unknown(term)) for term in terms],
        effects,
        by_level("effect_errors") if "likelihoods" in form else list(map(np.zeros_like, effects)),
        Likelihoods(**form["likelihoods"]) if "likelihoods" in form else _not_saved,
    )


def with_saved(rebuilt: Fit, form: Form, layouts: Sequence[Sequence[Layout]]) -> Fit:
    """Return a fit that has the rows of the `rebuilt` one, and reports the saved estimates."""
    saved, changes = record_of(form, layouts), _fields(form, _REPORTED)
    if rebuilt.parameters.blocks != saved.parameters.blocks:
        raise ValueError("its estimates are not those of its model")
    covariance = {"covariance": form["full_covariance"]} if "full_covariance" in form else {}
    estimates = saved.parameters.estimates
    changes["parameters"] = amended(rebuilt.parameters, estimates=estimates, **covariance)
    if saved.is_mixed:
        random, terms = rebuilt.random, form["random"]
        parts = zip(random.components, terms, strict=True)
        effects = zip(random.effect_estimates, terms, layouts[0], strict=True)
        changes["random"] = amended(
            random,
            components=[replace(part, estimates=term["estimates"]) for part, term in parts],
            component_errors=saved.random.component_errors,
            effect_estimates=[with_listed(u, t["effects"], layout) for u, t, layout in effects],
        )
    if rebuilt.spread is not None:
        changes["spread"] = with_saved(rebuilt.spread, form["dispersion_model"], layouts[1:])
    return amended(rebuilt, **changes)


def listed(effects: Floats, layout: Layout) -> Floats:
    """Put a term's effects in the order of ``random_effects()``."""
    return effects.ravel()[layout.listed(np.arange(effects.size))]


def with_listed(effects: Floats, values: Floats, layout: Layout) -> Floats:
    """Replace the `effects` that are `listed`."""
    changed = effects.flatten()
    changed[layout.listed(np.arange(effects.size))] = values
    return changed.reshape(effects.shape)
