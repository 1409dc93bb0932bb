"""Adjusted profile likelihoods and higher-order tests, for the results of every model."""

from typing import Any

import pandas as pd

from hlikmodels.results import profiles
from hlikmodels.results.presentation import Presentation
from hlikmodels.results.profiles import ProfileLikelihood, RStar


class HigherOrder(Presentation):
    """The layer of `Results` that goes beyond the normal approximation."""

    def profile(self, name: Any = None, *, adjust: str | None = None) -> ProfileLikelihood:
        """Return the likelihood of one parameter, maximised over all the others.

        Under a sandwich, minus half the robust score statistic takes its place.

        Parameters
        ----------
        name : str, optional
            A coefficient, which need not be named if it is the only one besides the intercept. Or
            "scale", "shape", "theta" or "dispersion", each on its own scale; a row of
            ``cov_params(full=True)``; or one of `variance_intervals`.
        adjust : {"cox-reid", "modified"}, optional
            Allow for the estimation of the other parameters. Cox and Reid's adjustment suits those
            that are orthogonal to this one. Barndorff-Nielsen's modified profile does not
            depend on how they are parametrised.

        Returns
        -------
        ProfileLikelihood
            With `estimate`, `conf_int`, `curve` and `plot`.
        """
        return profiles.profile(self._labelled, name, adjust)

    def rstar(self, name: Any = None, value: float | None = None) -> RStar:
        """Test one parameter by Barndorff-Nielsen's r*, which is normal even in small samples.

        Parameters
        ----------
        name : str, optional
            As for `profile`, but not a variance component.
        value : float, optional
            The null value. By default 0; if that is impossible, only the interval is given.

        Returns
        -------
        RStar
            With `statistic`, `pvalue`, both tail probabilities, `estimate` and `conf_int`.
        """
        return profiles.rstar(self._labelled, name, value)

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
        return profiles.pstar(self._labelled, name, values, true, normalise)

    def _build_surface(self) -> Any: ...
