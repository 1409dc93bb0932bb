"""Estimation, as a function of a specification."""

from hlikmodels.engine.fit import Fit
from hlikmodels.engine.fixed_fit import fit_fixed
from hlikmodels.engine.mixed.fit import fit_mixed
from hlikmodels.engine.mixed.unit_roots import fit_with_limits
from hlikmodels.engine.spec import Spec
from hlikmodels.engine.start import Start
from hlikmodels.engine.variants.double_fit import fit_double
from hlikmodels.engine.variants.recast import fit_extended, fit_recentred
from hlikmodels.engine.variants.separate_fits import fit_separately


def estimate(spec: Spec, start: Start | None = None) -> Fit:
    """Fit a model.

    A `start`, such as ``fit.start`` of the same model on similar data, only saves time: where it is
    unsafe or fails, the fit begins afresh.
    """
    by_ml = str(spec.options.method or "ML").upper() == "ML"
    if spec.effects is None and spec.dispersion_effects is None and by_ml:
        return fit_separately(spec) if spec.parts else fit_fixed(spec, start)
    return fit_with_limits(_fit_mixed(spec, start), _fit_mixed)


def _fit_mixed(spec: Spec, start: Start | None = None) -> Fit:
    if spec.dispersion_effects is not None:
        return fit_double(spec)
    is_eql = str(spec.options.method).upper() == "EQL" and spec.options.quadrature is None
    if is_eql and spec.regression.response.quasi(False) is not None:
        return fit_extended(spec)
    return fit_recentred(spec) or fit_mixed(spec, start)
