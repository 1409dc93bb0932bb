"""The names of coefficients, where each cause or each level of an outcome has its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from hlikmodels.formula.design import Design
from hlikmodels.formula.rows import Term


def names_for_each(design: Design, owners: Sequence[Any], kind: str) -> pd.MultiIndex:
    """Name the coefficients, where each of the `owners`, such as causes, has its own in turn."""
    levels = [pd.Index(owners), pd.Index(design.names, dtype=object)]
    return pd.MultiIndex.from_product(levels, names=[kind, "name"])


def terms_for_each(design: Design, owners: Sequence[Any]) -> list[Term]:
    """Do the same for the terms, as in ``age@1``."""
    p = len(design.names)
    return [term_of(term, owner, k * p) for k, owner in enumerate(owners) for term in design.terms]


def term_of(term: Term, owner: Any, first: int) -> Term:
    """Give a term to an `owner`, whose `first` coefficient is at this position."""
    columns = range(first + term.columns.start, first + term.columns.stop)
    factors = frozenset(f"{factor}@{owner}" for factor in term.factors)
    return replace(term, name=f"{term.name}@{owner}", columns=columns, factors=factors)
