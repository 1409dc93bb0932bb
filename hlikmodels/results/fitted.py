"""What every kind of result has: warnings, and for a fit, a state that cannot be changed."""

from abc import ABC, abstractmethod
from typing import Any, Self

from hlikmodels.exceptions import HlikWarning, warn


class Warned(ABC):
    """A result that keeps its warnings."""

    @property
    @abstractmethod
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The warnings that were raised; the summary repeats them."""

    def _raise_warnings(self) -> Self:
        """Raise the warnings, and return these results."""
        for warning in self.warnings:
            warn(warning)
        return self


class Fitted(Warned):
    """A fitted model. It cannot be changed, and can be pickled."""

    model: Any
    nobs: int
    _title: str

    def __init__(self, model: Any, nobs: int, **others: Any) -> None:
        vars(self).update(model=model, nobs=nobs, **others)

    @property
    @abstractmethod
    def converged(self) -> bool:
        """Whether the fit reached its solution."""

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Results cannot be changed, so {name!r} cannot be set.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT CONVERGED"
        return f"<{self._title}: {self.nobs:,} rows{state}; see .summary()>"

    @property
    def _heading(self) -> str:
        return self._title if self.converged else f"{self._title} (NOT CONVERGED)"
