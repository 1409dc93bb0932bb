"""What generalised linear models share, with random effects or without."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from hlikmodels._arguments import choice
from hlikmodels._typing import Floats
from hlikmodels.formula import build_design
from hlikmodels.models.base import Model
from hlikmodels.models.descriptions.glm import GLMDescriber
from hlikmodels.models.glm_outcome import bind_outcome
from hlikmodels.responses import families
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.responses.negative_binomial import NegativeBinomial, NegativeBinomialResponse

FAMILIES: dict[str, type[families.Family]] = {
    "gaussian": families.Gaussian,
    "binomial": families.Binomial,
    "poisson": families.Poisson,
    "negativebinomial": NegativeBinomial,
    "gamma": families.GammaFamily,
    "inversegaussian": families.InverseGaussian,
    "quasibinomial": families.Binomial,
    "quasipoisson": families.Poisson,
}


def family_name(family: Any) -> str:
    """Return a key of `FAMILIES`, whatever the case and punctuation of `family`."""
    letters = re.sub(r"[\s._-]|\(\)$", "", family).lower() if isinstance(family, str) else None
    return letters if letters in FAMILIES else choice("family", family, FAMILIES)


class GeneralisedLinear(Model):
    """A family and a link, bound to the outcome of a formula.

    Attributes
    ----------
    family, link : str
    """

    response: GLMResponse
    describer = GLMDescriber

    @property
    def sample_size(self) -> int:
        """The n of BIC: the rows that have weight."""
        return self.response.used_rows

    @property
    def scale_names(self) -> Mapping[str, int]:
        other = {"theta": -1} if self.family == "negativebinomial" else {"scale": 1}
        return {"dispersion": 1} | other

    @property
    def _row_counts(self) -> Floats:
        return self.response.weighted(np.ones(self.response.n))  # a binomial row has its trials

    def _set_up(
        self,
        formula: str,
        data: Any,
        family: str,
        link: str | None,
        convention: str,
        **options: Any,
    ) -> None:
        self.convention = choice("convention", convention, ("r", "sas"))
        self.family = family_name(family)
        kind = FAMILIES[self.family]
        self.link = choice("link", kind.default_link if link is None else link, kind.links)
        self.likelihood = f"{self.family} model with the {self.link} link"
        self.options = {"family": self.family, "link": self.link, "convention": self.convention}
        reference = "last" if self.convention == "sas" else "first"
        design = build_design(formula, data, outcome="values", reference=reference, **options)
        self.design, bound, weights = bind_outcome(design, self.family, kind, kind.links[self.link])
        if kind is NegativeBinomial:
            self.response = NegativeBinomialResponse(bound, weights, np.ones((1, 1)))
        else:
            self.response = GLMResponse(bound, weights, extended=self.family.startswith("quasi"))
