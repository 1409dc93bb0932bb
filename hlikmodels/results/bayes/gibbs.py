"""The results of the sampler: a posterior, with its draws and their diagnostics."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.bayes.averaging import Average
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.inference import chains
from hlikmodels.reporting.formatting import count, flat_names, listing
from hlikmodels.results.bayes.nodes import Nodes
from hlikmodels.results.bayes.posterior import PosteriorResults
from hlikmodels.results.mixed import MixedResults
from hlikmodels.saving.values import Tagged

MOST_R_HAT, LEAST_DRAWS = 1.01, 400


class Draws(dict[str, Floats]):
    """Draws by name, where a coefficient's own name finds the key that has ÷ for its slash."""

    def __missing__(self, name: str) -> Floats:
        if "/" not in str(name):
            raise KeyError(name)
        return self[name.replace("/", "÷")]


class GibbsResults(PosteriorResults):
    """A posterior that was sampled.

    Its means, standard deviations and intervals average the exact normal distribution of the
    coefficients and effects over the draws of the variances, which is more precise than counting
    draws.
    """

    method = "Gibbs"

    def __init__(self, *, visits: Ints, coefficients: Floats, **posterior: Any) -> None:
        """`visits` numbers the node at each (chain, draw), beside the `coefficients` drawn."""
        super().__init__(**posterior)
        self._visits, self._betas = visits, coefficients

    @property
    def draws(self) -> dict[str, Floats]:
        """Each coefficient's and variance's draws, of shape (chain, draw), as ArviZ reads them.

        ArviZ takes no slash in a name, so the keys have ÷ for it; either spelling finds the draws.
        """
        return Draws({name.replace("/", "÷"): x for name, x in self._named_draws().items()})

    def _named_draws(self) -> dict[str, Floats]:
        names = [*flat_names(self.params.index), *self._nodes.names]
        draws = np.dstack(
            [self._betas[..., self._labelled.shown], self._nodes.values[self._visits]]
        )
        columns = zip(names, np.moveaxis(draws, -1, 0), strict=True)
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

    def _with_diagnostics(self, table: pd.DataFrame) -> pd.DataFrame:
        # A correlation is judged by the chains of its covariance.
        names = [re.sub(r"^corr\(", "cov(", name) for name in flat_names(table.index)]
        return table.join(self._diagnostics.reindex(names).set_axis(table.index))

    def _saved(self, data: bool) -> Tagged:
        members = super()._saved(data).members
        return Tagged("gibbs", **members, visits=self._visits, coefficients=self._betas)

    @property
    def _method_in_words(self) -> str:
        n_chains, n_draws = self._visits.shape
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


def gibbs_results(
    plug_in: MixedResults, posterior: Posterior, nodes: Average, visits: Ints, betas: Floats
) -> GibbsResults:
    """Label what the sampler found."""
    labelled = Nodes.of(plug_in._labelled, posterior, nodes, drawn=True)
    return GibbsResults(
        plug_in=plug_in, nodes=labelled, solved=nodes, visits=visits, coefficients=betas
    )
