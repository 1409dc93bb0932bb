"""What a plug-in fit averages over, where the data fix its variances poorly."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.bayes.averaging import Average
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.results.base import Results
from hlikmodels.results.effects.layout import Layout


class AveragedEffects(Results):
    """The fits at other values of the variances, which are found on first use."""

    _fit: MixedFit

    @property
    def _layouts(self) -> list[Layout]:
        return self.model.layouts

    @property
    def _poorly_fixed(self) -> Bools:
        return self._labelled.inference.variance_error.poorly_fixed

    @property
    def _variance_nodes(self) -> Average:
        return self._labelled.inference.variance_error.nodes

    @cached_property
    def _effect_mixture(self) -> Any:
        return self._labelled.inference.variance_error.mixture(
            lambda fit: listed_effects(self._layouts, fit.mixed.effect_moments)  # type: ignore
        )

    @property
    def _effect_errors(self) -> Floats:
        """The root mean squared error of each predicted effect, over the variances' error too."""
        estimates, errors = listed_effects(self._layouts, self._fit.predicted_effects)
        if not self._variance_nodes.nodes:
            return errors
        return np.hypot(self._effect_mixture.sd, self._effect_mixture.mean - estimates)


def listed_effects(
    layouts: Sequence[Layout], effects: list[tuple[Floats, Floats]]
) -> tuple[Floats, Floats]:
    """Put each term's `effects` and their errors in the order of ``random_effects``."""
    terms = zip(layouts, effects, strict=True)
    means, sds = np.hstack([(each.listed(mean), each.listed(sd)) for each, (mean, sd) in terms])
    return means, sds
