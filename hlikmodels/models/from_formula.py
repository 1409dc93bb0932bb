"""The second way to build a model, for those who know statsmodels."""

from collections.abc import Callable
from typing import Any, Self


class FromFormula:
    """A class whose constructor takes a formula and data."""

    @classmethod
    def from_formula(cls, formula: str, data: Any, **options: Any) -> Self:
        """Build the model, as the constructor does."""
        build: Callable[..., Self] = cls
        return build(formula, data, **options)
