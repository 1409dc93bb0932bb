"""The tests of a curve's coefficients."""

from hlikmodels._typing import Bools
from hlikmodels.inference.reported import Inference


class CurveInference(Inference):
    """The `exempt` coefficients are values of the curve's parameters, for which 0 is no null."""

    @property
    def testable(self) -> Bools:
        return super().testable & ~self.exempt
