"""What simulation and the bootstrap need of each kind of fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit


@dataclass(frozen=True, kw_only=True)
class Scheme(Generic[AnySpec]):
    """A fit's spec, with the functions that simulate from it, fit it and label the result.

    Attributes
    ----------
    index, kept
        The labels of all the data's rows, and the positions of those in `spec`.
    refit, maximise : callable
        Fit a sample by the method of the original, and by maximum likelihood.
    others, other_names
        The estimates that a bootstrap reports after the coefficients.
    counts : ndarray or None
        The subjects that each row stands for, if the weights count them.
    obstacle : str
        Why the model cannot be simulated. If it is empty, `draws` takes a hypothesis and whether to
        hold the random effects, and `columns` writes what is drawn in the user's terms.
    """
