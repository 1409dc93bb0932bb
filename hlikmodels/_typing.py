"""Types shared by the whole package."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from numpy.typing import NDArray

# The names document the dtype; numpy's stubs lose it in arithmetic, so it is not enforced.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # an array of floats, or a scipy.sparse.csr_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:  # matplotlib takes long to import, so that waits for the first plot
    Axes = Any

Value = TypeVar("Value")


def lazy(compute: Callable[[Any], Value]) -> Value:
    """Compute on first use an attribute that a base class declares as a plain one."""
    return cast(Value, cached_property(compute))
