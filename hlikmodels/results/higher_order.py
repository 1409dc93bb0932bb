"""Adjusted profile likelihoods and higher-order tests, for the results of every model."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._progress import progress
from hlikmodels._threads import numerics
from hlikmodels.engine.surfaces.base import Surface
from hlikmodels.inference.higher_order import AdjustedProfile, ModifiedRoot
from hlikmodels.inference.pstar import PStar
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.results.presentation import Presentation
from hlikmodels.results.profiles import ADJUSTMENTS, ProfileLikelihood, RStar


class HigherOrder(Presentation):
    """The layer of `Results` that goes beyond the normal approximation."""

    def profile(self, name: Any = None, *, adjust: str | None = None) -> ProfileLikelihood:
        """Return the likelihood of one coefficient, maximised over all other parameters.

        Under a sandwich, minus half the robust score statistic takes its place.

        Parameters
        ----------
        name : str, optional
            The coefficient; needed if there are several besides the intercept.
        adjust : {"cox-reid", "modified"}, optional
            Allow for the estimation of the other parameters. Cox and Reid's adjustment suits those
            that are orthogonal to the coefficient. Barndorff-Nielsen's modified profile does not
            depend on how they are parametrised.

        Returns
        -------
        ProfileLikelihood
            With `estimate`, `conf_int`, `curve` and `plot`.
        """
        adjust = choice("adjust", adjust, ADJUSTMENTS)
        j, label = self._estimated(name)
        if adjust is None:
            return ProfileLikelihood(label, self._small_sample.profile(j), self._parabola(j))
        surface = self._regular_surface(j, label)
        profile = AdjustedProfile(surface, j, modified=adjust == "modified")
        if np.isnan(profile.max_loglike):
            raise ValueError(
                f"The {adjust} profile of {label} has no maximum: it rises until the refits fail "
                "or the other parameters lose their information."
            )
        stand_in = surface.approximation if profile.modified and profile.nuisance.size else ""
        return ProfileLikelihood(label, profile, self._parabola(j), adjust, stand_in)

    def rstar(self, name: Any = None, value: float | None = None) -> RStar:
        """Test one coefficient by Barndorff-Nielsen's r*, which is normal even in small samples.

        Parameters
        ----------
        name : str, optional
            The coefficient; needed if there are several besides the intercept.
        value : float, optional
            The null value. By default 0; if that is impossible, only the interval is given.

        Returns
        -------
        RStar
            With `statistic`, `pvalue`, both tail probabilities, `estimate` and `conf_int`.
        """
        j, label = self._estimated(name)
        surface = self._regular_surface(j, label)
        if value is None:
            value = 0.0 if self._testable[j] else np.nan
        else:
            self._check_value(j, label, value)
        return RStar(label, float(value), ModifiedRoot(surface, j))

    def pstar(
        self, name: Any, values: Any, *, true: float | None = None, normalise: bool = True
    ) -> pd.Series:
        """Return the p* approximation to the density of a coefficient's estimator.

        Parameters
        ----------
        name : str
            The coefficient.
        values : array_like
            Where to evaluate the density.
        true : float, optional
            The coefficient's true value, by default its estimate. The other parameters take their
            estimates given it.
        normalise : bool
            Whether to rescale the density so that it integrates to 1.

        Returns
        -------
        Series
            Indexed by `values`.
        """
        j, label = self._estimated(name)
        surface, grid = self._regular_surface(j, label), np.atleast_1d(np.asarray(values, float))
        if grid.ndim != 1 or np.isnan(grid).any():
            raise ValueError("values must be a list of numbers.")
        truth = surface.maximum
        if true is not None:
            self._check_value(j, label, true)
            refit = surface.fit.refit(np.eye(1, len(self._names), j), np.array([float(true)]))
            if not np.isfinite(refit.loglike):
                raise ValueError(f"The likelihood has no maximum given {label} = {true:g}.")
            truth = surface.at(refit.state)
        density = PStar(surface, j, truth)
        total = density.total  # which also lays the trail that the values start from
        found = np.array([density.at(value) for value in progress(grid, "Density")])
        return pd.Series(
            found / total if normalise else found, pd.Index(grid, name=label), name="density"
        )

    def _estimated(self, name: Any) -> tuple[int, str]:
        j = self._position(name)
        label = flat_names(self._names)[j]
        if self._fit.aliased[j]:
            raise ValueError(f"{label} is aliased, so it has no profile likelihood.")
        if not self.converged:
            raise ValueError("The fit did not converge, so it has no maximum to profile from.")
        return j, label

    def _check_value(self, j: int, label: str, value: Any) -> None:
        lower, upper = self._fit.bounds(j)
        if not isinstance(value, Real) or not lower < float(value) < upper:
            raise ValueError(
                f"{value!r} is not inside the range of {label}, ({lower:g}, {upper:g})."
            )

    def _regular_surface(self, j: int, label: str) -> Surface:
        if self._fit.robust:
            raise ValueError(
                "Higher-order inference needs the true likelihood, and a sandwich covariance says "
                "that this one is only a working likelihood."
            )
        if self._fit.firth:
            raise ValueError(
                "Firth's penalty already corrects the likelihood to higher order. Fit without it "
                "to adjust the profile."
            )
        if self._fit.separation[j] != 0:
            raise ValueError(
                f"The estimate of {label} is not finite, and higher-order inference expands around "
                f"it. Use profile({label!r})."
            )
        surface = self._surface
        if not (surface.row(j) @ surface.basis).any():
            raise ValueError(
                f"The estimate of {label} is on a bound, where higher-order expansions fail. "
                f"Use profile({label!r})."
            )
        return surface

    @cached_property
    @numerics
    def _surface(self) -> Surface:
        return self._build_surface()

    def _build_surface(self) -> Surface:
        """Return the likelihood in all its parameters."""
        raise ValueError(
            "These estimates do not maximise one likelihood, so there is none to adjust."
        )
