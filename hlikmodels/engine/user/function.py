"""A log-likelihood that the user wrote, as a function of one vector."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.domain import Domain


@dataclass
class UserFunction:
    """`loglike` and perhaps its derivatives, which take the parameters by name."""

    loglike: Callable[..., Any]
    gradient: Callable[..., Any] | None
    hessian: Callable[..., Any] | None
    # Each argument's position in the vector, or its positions if it is an array.
    places: dict[str, Any]
    names: list[str]  # a label for each position
    start: Floats
    domain: Domain
    n: int = 0

    def __getstate__(self) -> dict[str, Any]:
        from joblib import wrap_non_picklable_objects

        functions = {name: getattr(self, name) for name in ("loglike", "gradient", "hessian")}
        wrapped = {k: wrap_non_picklable_objects(f, False) for k, f in functions.items() if f}
        return vars(self) | wrapped

    @cached_property
    def _inside(self) -> tuple[Floats, Floats]:
        """The bounds, moved in by a hair, so that such terms as 0 × log 0 take their limits."""
        lower, upper = self.domain.lower, self.domain.upper
        return (
            np.where(lower == 0, 1e-100, np.nextafter(lower, np.inf)),
            np.where(upper == 0, -1e-100, np.nextafter(upper, -np.inf)),
        )

    def take(self, rows: Ints, copies: Ints | None = None) -> Self:
        """Return the likelihood of some `rows`, whose derivatives are numerical."""
        loglike = partial(_some_rows, self.loglike, rows)
        return replace(self, loglike=loglike, gradient=None, hessian=None, n=len(rows))

    def arguments(self, x: Floats) -> dict[str, Any]:
        x = np.minimum(np.maximum(x, self._inside[0]), self._inside[1])
        return {name: x[place] for name, place in self.places.items()}

    def rows(self, x: Floats, **effects: Floats) -> Floats:
        """Return each row's log-likelihood; NaN where the function refuses a trial value."""
        try:
            values = np.array(self.loglike(**self.arguments(x), **effects), float).ravel()
        except (ArithmeticError, ValueError):
            return np.full(self.n, np.nan)
        if len(values) != self.n:
            raise ValueError(
                f"loglike returned the wrong shape: {len(values):,} values, after {self.n:,} at "
                "the start. It must always return one value per row."
            )
        return values

    def stacked_rows(self, x: Floats, **effects: Floats) -> Floats | None:
        """Do the same where each effect has a row for each of several sets; None if that fails."""
        try:
            values = np.asarray(self.loglike(**self.arguments(x), **effects), float)
        except Exception:  # the function was promised vectors, and gets them next
            return None
        return values if values.shape == next(iter(effects.values())).shape else None

    def check_start(self, n: int | None = None, **effects: Floats) -> None:
        """Count the rows, or raise if the function cannot be used."""
        returned = self.loglike(**self.arguments(self.start), **effects)
        values = np.asarray(returned)
        if values.dtype.kind not in "fiuO" or returned is None:
            raise ValueError(f"loglike must return real numbers, not {returned!r:.60}.")
        if values.ndim != 1 or not values.size or n not in (None, len(values)):
            found = f"an array of shape {values.shape}" if values.ndim else "a single number"
            wanted = "a one-dimensional array" if n is None else f"{n:,}, as groups has"
            raise ValueError(
                f"loglike returned the wrong shape: {found}. It must return one value per row, not "
                f"summed: {wanted}."
            )
        values = values.astype(float)
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            raise ValueError(
                f"loglike returned {str(values[bad[0]]).replace('nan', 'NaN')} at the start, in "
                f"{len(bad):,} of {len(values):,} rows (positions {bad[:5].tolist()}). Look for "
                "missing data there, or give other starting values."
            )
        self.n = len(values)

    def is_singular(self, x: Floats, **effects: Floats) -> bool:
        """Whether the log-likelihood has no finite limit at `x`, on a bound or at a zero."""
        inwards = np.clip(x, *self._inside) - x
        across = np.where((x == 0) & (inwards == 0), 1e-100, 0)
        if not (inwards.any() or across.any()):
            return False
        one = self.rows(x + 1000 * inwards + across, **effects).sum()
        other = self.rows(x - across, **effects).sum()
        if not (inwards.any() or np.isfinite(one) or np.isfinite(other)):
            return False  # the fault lies with the other parameters
        return not abs(one - other) < 0.1

    def supplied_gradient(self, x: Floats) -> Floats:
        assert self.gradient is not None
        found = self.gradient(**self.arguments(x))
        if isinstance(found, Mapping):
            if set(found) != set(self.places):
                raise ValueError(f"gradient must return the keys {list(self.places)}.")
            parts = [(np.asarray(found[k], float), np.ndim(at)) for k, at in self.places.items()]
            found = np.hstack([part.sum(axis=0) if part.ndim > d else part for part, d in parts])
        found = np.asarray(found, float)
        if found.shape not in ((len(x),), (self.n, len(x))):
            raise ValueError(
                f"gradient returned the wrong shape, {found.shape}. It must be ({len(x)},), or "
                f"({self.n}, {len(x)}) by row, or a dict with an entry for each parameter."
            )
        return found.reshape(-1, len(x)).sum(axis=0)

    def supplied_hessian(self, x: Floats) -> Floats:
        assert self.hessian is not None
        found = np.asarray(self.hessian(**self.arguments(x)), float)
        if found.shape != (len(x), len(x)):
            raise ValueError(
                f"hessian returned the wrong shape, {found.shape}. It must be ({len(x)}, {len(x)})."
            )
        return found


def _some_rows(loglike: Callable[..., Any], rows: Ints, /, **parameters: Any) -> Floats:
    return np.asarray(loglike(**parameters))[rows]
