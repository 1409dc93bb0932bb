"""What a fit keeps of its formula, in order to read new data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hlikmodels.formula.outcome import ValuesReader
from hlikmodels.formula.predictors import Predictors
from hlikmodels.formula.rows import Rows, Survival, Values
from hlikmodels.formula.scope import Memory, Scope
from hlikmodels.formula.survival import SurvivalReader


@dataclass(frozen=True)
class Recipe:
    """All that it takes to treat new data as the data of the fit were treated."""

    memory: Memory
    predictors: Predictors
    outcome: SurvivalReader | ValuesReader | None

    def replay(
        self, data: Any, *, random: bool, strata: bool, outcome: bool
    ) -> tuple[Rows, Survival | Values | None]:
        scope = Scope(data, memory=self.memory)
        reader = self.outcome if outcome else None
        if reader:
            reader.require(scope)
        self.predictors.require(scope, random=random, strata=strata)
        response = reader.read(scope, np.flatnonzero(scope.complete)) if reader else None
        return self.predictors.replay(scope, random=random, strata=strata), response

    @property
    def reader(self) -> SurvivalReader:
        """How ``Surv()`` was written and coded, for a model that asked for it."""
        assert isinstance(self.outcome, SurvivalReader)
        return self.outcome
