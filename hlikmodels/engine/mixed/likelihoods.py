"""The likelihoods that a mixed model reports."""

from collections.abc import Sequence
from dataclasses import dataclass

from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.latent.base import Components


@dataclass(frozen=True)
class Likelihoods:
    """log f(y | v̂), h, the marginal and the restricted log-likelihood, and trace(H⁻¹H*)."""

    conditional: float
    h: float
    marginal: float
    restricted: float
    effective_parameters: float

    @classmethod
    def at(
        cls, laplace: Laplace, components: Sequence[Components], marginal: float, units: float
    ) -> "Likelihoods":
        """`units` is the log volume of the user's coefficients per unit of the working ones."""
        mode, laws = laplace.mode, laplace.model.effects.laws
        regression = laplace.model.regression
        # Expectation propagation keeps its sites in `mode.derivatives`, and not the response.
        h = conditional = regression.derivatives(mode.eta, mode.ancillary).loglike
        restricted = laplace.marginal + laplace.restriction + units
        if laplace.selection is not None:
            selection = laplace.selection.model.regression
            conditional -= selection.derivatives(mode.eta, mode.ancillary).loglike
            h, restricted = h - laplace.selection.marginal, restricted - laplace.selection.marginal
        for (law, theta, u), part in zip(mode.by_law, components, strict=True):
            h += law.reported_density(theta, u, part)
        effects = sum(laplace.effective_sizes(laplace.restricted_inverse.entries))
        effective = laplace.fixed_root.shape[1] + effects + sum(law.flat for law in laws)
        return cls(conditional, float(h), marginal, restricted, effective)
