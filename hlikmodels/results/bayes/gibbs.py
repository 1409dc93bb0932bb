"""The results of the sampler: a posterior, with its draws and their diagnostics."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.bayes.averaging import Average
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.inference import chains
from hlikmodels.reporting.formatting import count, flat_names, listing
from hlikmodels.results.bayes.posterior import PosteriorResults
from hlikmodels.results.mixed import MixedResults

MOST_R_HAT, LEAST_DRAWS = 1.01, 400


class Draws(dict[str, Floats]):
    """Draws by name, where a coefficient's own name finds the key that has ÷ for its slash."""

    def __missing__(self, name: str) -> Floats:
        if "/" not in str(name):
            raise KeyError(name)
        return self[name.replace("/", "÷")]


class GibbsResults(PosteriorResults):
    """A posterior that was sampled.

    Its means, standard deviations and intervals average the exact normal law of the coefficients
    and effects over the draws of the variances, which is more precise than counting draws.
    """

    method = "Gibbs"

    def __init__(
        self,
        plug_in: MixedResults,
        posterior: Posterior,
        average: Average,
        visits: Ints,
        betas: Floats,
    ) -> None:
        """`visits` numbers the node at each (chain, draw), and `betas` has the coefficients."""
        super().__init__(plug_in, posterior, average)
        reported = self._reported(self._zs)
        self._draws = np.dstack([betas, reported[visits]])

    @property
    def draws(self) -> dict[str, Floats]:
        """Each coefficient's and variance's draws, of shape (chain, draw), as ArviZ reads them.

        ArviZ takes no slash in a name, so the keys have ÷ for it; either spelling finds the draws.
        """
        return Draws({name.replace("/", "÷"): x for name, x in self._named_draws().items()})

    def _named_draws(self) -> dict[str, Floats]:
        names = [*flat_names(self.params.index), *self._moments().index]
        columns = zip(names, np.moveaxis(self._draws, -1, 0), strict=True)
        aliased = set(flat_names(self.params.index[self.params.isna()]))
        return {name: values.copy() for name, values in columns if name not in aliased}

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The rank-normalised split ``r_hat`` and the bulk effective sample size, ``ess``."""
        return self._diagnostics.copy()

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        draws = self._named_draws()
        rows = {name: (chains.r_hat(x), chains.effective_size(x)) for name, x in draws.items()}
        return pd.DataFrame.from_dict(rows, "index", columns=["r_hat", "ess"])

    def _diagnostic_cells(self, names: Iterable[str]) -> dict[str, list[str]]:
        # A correlation is judged by the chains of its covariance.
        found = self._diagnostics.reindex([re.sub(r"^corr\(", "cov(", name) for name in names])
        return {
            "R-hat": [f"{x:.3f}" for x in found["r_hat"]],
            "ESS": [f"{x:,.0f}" for x in found["ess"]],
        }

    @property
    def _method_in_words(self) -> str:
        n_chains, n_draws, _ = self._draws.shape
        return f"Gibbs ({count(n_chains, 'chain')} of {n_draws:,} draws)"

    @property
    def _doubt(self) -> str:
        r_hat, ess = self._diagnostics["r_hat"], self._diagnostics["ess"]
        poor = ~((r_hat <= MOST_R_HAT) & (ess >= LEAST_DRAWS))
        if not poor.any():
            return ""
        return (
            f"The chains have not converged for {listing(poor.index[poor])}: R-hat is up to "
            f"{r_hat.max():.3f} (at most {MOST_R_HAT} is wanted), and the effective sample size "
            f"down to {ess.min():.0f} (at least {LEAST_DRAWS}). Raise draws=."
        )
