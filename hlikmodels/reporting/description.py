"""What there is to say of one fit, as plain data that hold none of its rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, Self, TypeAlias

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats
from hlikmodels.exceptions import HlikWarning
from hlikmodels.reporting.document import Summary, Table

Fact: TypeAlias = tuple[str, str]
Layouts: TypeAlias = Mapping[str, Callable[[float], Summary]]  # by style; each takes alpha


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The estimates, and which test and interval the fit reports for each."""

    names: pd.Index
    brief: np.ndarray  # the names as a sentence gives them
    estimates: Floats
    errors: Floats
    aliased: Bools
    separated: Bools
    testable: Bools
    flagged: Bools  # infinite, or with the Hauck-Donner effect
    refitted: Bools  # the p-value and interval come from refits
    corrected: Bools  # they allow for few clusters
    corrected_errors: Floats
    df: Floats
    correction: str  # names the allowance for few clusters
    f_tests: tuple[str, ...]  # those of "wald", "lr" and "score" that are referred to F
    inference: str
    converged: bool
    has_errors: bool
    robust: bool
    firth: bool
    few: str = "clusters"  # what the corrected rows have few of


@dataclass(frozen=True)
class Methods:
    """The phrases of a methods paragraph."""

    model: str  # "We fitted ..."
    data: str  # "... to 228 observations"
    estimation: str  # "Estimation was by ..."
    excluded: str = ""  # ", after excluding ..."
    clusters: str = ""  # "Standard errors are robust (sandwich) ..."
    details: tuple[str, ...] = ()  # whole sentences


@dataclass(frozen=True, eq=False)
class Description:
    """All that the standard summary and the methods paragraph say, but for the intervals."""

    title: str
    ratio: str | None  # what exp(coefficient) is called, if it means anything
    facts: tuple[Fact, ...]
    coefficients: Coefficients
    pvalues: Floats
    tests: pd.DataFrame  # as from ``tests()``; only Wald's, where refits would take long
    joint_tests: Mapping[str, pd.DataFrame]  # by title, with a further column ``corrected``
    predictors: Mapping[str, pd.DataFrame]  # the others': estimates, tests and marks
    sections: tuple[Table, ...]
    remarks: tuple[str, ...]
    warnings: tuple[HlikWarning, ...]
    methods: Methods
    smooths: pd.DataFrame | None = None  # as the results have them, with the three tests

    @property
    def description(self) -> Self:
        return self

    @property
    def layouts(self) -> Layouts:
        """None, since R's and SAS's need the rows."""
        return {}


@dataclass(frozen=True)
class PosteriorDescription:
    """All that is said of a posterior, but for its tables. The one detail is the prior."""

    title: str
    ratio: str | None
    converged: bool
    facts: tuple[Fact, ...]
    remarks: tuple[str, ...]
    warnings: tuple[HlikWarning, ...]
    methods: Methods


class LazyDescription(Protocol):
    """What a model's ``describe`` returns. Each part is found when it is asked for."""

    title: str
    ratio: str | None
    warnings: tuple[HlikWarning, ...]
    coefficients: Coefficients
    methods: Methods
    description: Description
    layouts: Layouts


Describes: TypeAlias = LazyDescription | Description
