"""Opening a saved result."""

import warnings
from collections.abc import Mapping
from typing import Any

from hlikmodels._arguments import whole_number
from hlikmodels.exceptions import DataWarning
from hlikmodels.saving.archive import MOST_BYTES, FilePath, reading
from hlikmodels.saving.saveable import RECORDS, Saveable
from hlikmodels.saving.values import decode


def load(
    path: FilePath, context: Mapping[str, Any] | None = None, *, max_size: int = MOST_BYTES
) -> Any:
    """Open a result that its ``save`` method wrote, in this release or an earlier one.

    The file holds no code and no pickle, so opening it runs none.

    Parameters
    ----------
    path : str or path
    context : dict, optional
        The code that a file cannot hold, by name: each function that the formula took from
        ``context=``; the ``"loglike"`` of a `Likelihood` or `HLikelihood`, with any ``"gradient"``
        and ``"hessian"``; or a model class of your own. Other values are in the file.
    max_size : int
        The most bytes that the file may unpack to.

    Returns
    -------
    The result, of the class that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, too large, of another kind or from a later format, or if it needs a
        function that `context` lacks.
    """
    if not isinstance(context, Mapping | None):
        raise ValueError("context must be a dict from names to functions.")
    with reading(path, whole_number("max_size", max_size)) as reader:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # the fit raised them
            result = decode(reader.result(), reader, RECORDS)
        if not isinstance(result, Saveable):
            raise ValueError("it holds no result")
    return result
