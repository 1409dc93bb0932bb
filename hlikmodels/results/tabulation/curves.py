"""How a table shows the terms of a nonlinear model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hlikmodels.formula.nonlinear import predictor_of
from hlikmodels.reporting.labels import Labels
from hlikmodels.results.tabulation.wording import TermWords, terms_in_words


def parameters_in_words(design: Any, labels: Labels) -> Iterator[TermWords]:
    """Give each parameter a row for its own value, and put its name before its covariates."""
    for name in design.parameters:
        title = labels.name(name)
        for words in terms_in_words(design.predictors[predictor_of(name)], labels):
            if words.order:
                names = (*(f"{name}.{x}" for x in words.names), *words.names)
                yield replace(words, heading=f"{title}: {words.heading}", names=names, order=1)
            else:
                yield TermWords(title, (name,), [""], order=1)
