"""What `PosteriorResults` is to do itself."""

import re
from typing import Any

from hlikmodels.reporting import posterior
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.formatting import flat_names


def _description(self: Any) -> posterior.PosteriorDescription:
    from hlikmodels.models.descriptions.described import Described

    prior, names = self._posterior.prior, self._moments().index
    plug_in = self.plug_in._describer
    return Described.describe_posterior(self, plug_in, self._method_in_words, prior, names)


def summary(self: Any, alpha: float) -> Summary:
    """Lay out the posterior."""
    coefficients = self.conf_int(alpha).assign(
        estimate=self.params, se=self.bse, plug_in_se=self.plug_in.bse
    )
    variances = self.variance_intervals(alpha)
    variances["se"] = self._moments(correlations=True)["se"].to_numpy()
    if self.method == "Gibbs":  # in GibbsResults, in place of _diagnostic_cells
        for table in (coefficients, variances):
            # A correlation is judged by the chains of its covariance.
            names = [re.sub(r"^corr\(", "cov(", name) for name in flat_names(table.index)]
            table[["r_hat", "ess"]] = self.diagnostics.reindex(names).to_numpy()
    return posterior.summary(_description(self), coefficients, variances, alpha)


def paragraph(self: Any, alpha: float) -> str:
    """Describe the posterior."""
    return posterior.paragraph(_description(self), alpha)
