"""What the results of every model share."""

from hlikmodels.results.higher_order import HigherOrder
from hlikmodels.results.simulation.resampling import Resampling


class Results(HigherOrder, Resampling):
    """A fitted model. It cannot be changed, and can be pickled.

    Attributes
    ----------
    model : object
        The model that was fitted.
    nobs : int
        The rows used.
    """
