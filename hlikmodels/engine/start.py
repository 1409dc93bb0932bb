"""Starting a fit from where one to similar data ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.conditioning import Coordinates, is_comfortable
from hlikmodels.engine.fixed_maximum import (
    Maximum,
    find_maximum,
    highest_maximum,
    is_firm,
    newton_search,
    prepare,
)
from hlikmodels.engine.optimise import maximise
from hlikmodels.engine.problem import Regression
from hlikmodels.latent.base import Law, Range

_PATIENCE = 6
_FIRM = 100  # the most variance that a column may add to η, short of a sign of separation


@dataclass(frozen=True)
class Start:
    """Parameters near the estimates. It holds no rows, so it can travel to a worker."""

    estimates: Floats  # as `Fit.parameters` has them
    # The rest comes from a fit that has its rows, in the working coordinates that `to_user` sets.
    to_user: Floats | None = None  # by default the user's own
    x: Floats | None = None
    plain: Floats | None = None  # the maximum without random effects
    ranges: tuple[Range, ...] | None = None
    metric: Floats | None = None
    rows_information: Floats | None = None  # near `x`, for a refit that changes only the prior
    # A squared step, in standard errors, that is small enough. The step that follows one of 1e-6
    # leaves an error of about 1e-4 standard errors. By default, that of any fit.
    tolerance: float = 0.0

    def working(
        self, regression: Regression, laws: Sequence[Law] = (), ranges: Sequence[Range] = ()
    ) -> Floats:
        """Return the working β and ancillary parameters, then the θ of any `laws`."""
        if self.x is not None:
            return self.x.copy()
        p, used = regression.p, regression.p + regression.ancillary_size
        parts = [self.estimates[:p], regression.working_ancillary(self.estimates[p:used])]
        for law, limits in zip(laws, ranges, strict=True):
            jacobian = law.components(limits.start, limits).jacobian  # which is constant
            parts.append(np.linalg.lstsq(jacobian, self.estimates[used : used + len(jacobian)])[0])
            used += len(jacobian)
        return np.concatenate(parts)


def cold_maximum(regression: Regression) -> tuple[Regression, Coordinates, Maximum]:
    """Choose working coordinates, and maximise in them without random effects."""
    point, metric, coordinates = prepare(regression)
    return point.regression, coordinates, highest_maximum(find_maximum(point, None, metric))


def warm_maximum(
    regression: Regression, start: Start
) -> tuple[Regression, Coordinates, Maximum] | None:
    """Do the same from `start`; None at any sign of aliasing or separation."""
    p, coordinates = regression.p, Coordinates.unchanged(regression.p)
    if start.to_user is not None:
        if len(regression.means) > 1:
            return None
        coordinates = replace(coordinates, to_user=start.to_user)
        X = regression.X
        centred = X - X.mean(axis=0) if regression.response.shift_invariant else X
        first = regression.parts[0][0].in_columns(centred @ start.to_user, start.to_user)
        regression = regression.with_predictors([first])
    point = regression.at(start.working(regression) if start.plain is None else start.plain)
    search, metric = newton_search(regression, _PATIENCE), None
    search = replace(search, tolerance=max(search.tolerance, start.tolerance))
    if search.secant and start.rows_information is not None:  # which saves a pass over the rows
        metric = start.rows_information + regression.prior_precision(slice(len(point.x)))
    if not (np.isfinite(point.value) and (metric is not None or is_comfortable(point))):
        return None
    found = maximise(regression.at, point, search, domain=regression.domain, metric=metric)
    if not (found.convergence.converged and is_firm(found.point, None, _FIRM)):
        return None
    if metric is not None and not is_comfortable(found.point):
        return None
    return regression, coordinates, highest_maximum(Maximum(found, None, np.empty((p, 0))))
