"""Random terms whose variances the data of a hierarchical model could never reveal."""

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.linalg import in_span
from hlikmodels.formula import Design
from hlikmodels.responses.glm import GLMResponse


def refuse_unidentifiable(design: Design, response: GLMResponse, binary: bool) -> None:
    """Raise if a term only repeats the residual. `binary` rows are 0 or 1."""
    weights = np.ones(response.n) if response.weights is None else response.weights
    used = np.flatnonzero(weights)
    for term in (term for term in design.random if term.law == "iid"):
        codes, values = term.group.codes[used], term.values[used]
        sizes, width = np.bincount(codes), values.shape[1]
        if np.count_nonzero(sizes) < 2:
            raise ValueError(
                f"{term.group.name} has only one level in the rows that have weight. {term.name} "
                "needs at least two."
            )
        rows = "one row" if sizes.max() == 1 else f"at most {sizes.max()} rows"
        opening = f"{term.group.name} has {rows} per level, so {term.name}"
        if binary and sizes.max() == 1 and "Intercept" in term.columns:
            raise ValueError(f"{opening} cannot be estimated from a 0/1 outcome. Use hm.GLM.")
        if response.family.name == "gaussian" and response.G is not None and sizes.max() <= width:
            dispersions = np.broadcast_to(np.exp(response.log_dispersion), response.n)
            if _mimics_residual(codes, values, dispersions[used] / weights[used]):
                raise ValueError(
                    f"{opening} cannot be told apart from the residual variance. Drop "
                    f"{'the term' if width == 1 else 'a column of the term'}."
                )


def _mimics_residual(codes: Ints, values: Floats, variances: Floats) -> bool:
    """Whether some symmetric Ψ makes ZΨZ' the diagonal matrix of `variances`."""
    order = np.argsort(codes, kind="stable")[:10_000]
    codes, z = codes[order], values[order] / (np.abs(values).max(axis=0) + 1e-300)
    products, targets = [], []
    for lag in range(z.shape[1]):
        i = np.flatnonzero(codes[lag:] == codes[: len(codes) - lag])
        outer = z[i, :, None] * z[i + lag, None, :]
        products.append((outer + outer.swapaxes(1, 2)).reshape(len(i), z.shape[1] ** 2))
        targets.append(variances[order][i] * (lag == 0))
    return in_span(np.vstack(products), np.concatenate(targets), 1e-8)
