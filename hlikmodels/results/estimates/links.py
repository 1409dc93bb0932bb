"""The linear predictors on which effects are read: one, or one for each cause, level or cut."""

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.formula import Rows
from hlikmodels.inference.standardized.population import pieces_of
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.requests import requests_of


def side_by_side(rows: Rows) -> Floats:
    """Return the model matrix and then the offset of each formula in turn, to be averaged."""
    columns: list[Floats] = []
    for own in (rows, *rows.joined.values()):
        columns += own.X, (np.zeros(len(own.X)) if own.offset is None else own.offset)[:, None]
    return np.concatenate(columns, axis=1)


class Links:
    """Those of a fit. If there are several, `axis` names and labels them.

    An ordinal outcome has one, the latent mean less the mean of the thresholds; or if `by_cut`,
    that less each threshold. Beside a zero part it is that of the counts.
    """

    def __init__(self, labelled: LabelledFit, by_cut: bool = False) -> None:
        self.labelled, self.requests = labelled, requests_of(labelled)
        self.axis: dict[str, pd.Index] = {}
        self.is_ordinal = "thresholds" in labelled.parts
        if labelled.causes is not None:
            self.axis = {str(labelled.causes.name): labelled.causes}
        elif self.is_ordinal and by_cut:
            self.axis = {"cut": self.requests.link_labels}
        elif self.requests.levels is not None and not self.is_ordinal:
            self.axis = {"level": self.requests.link_labels}

    def at(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return L and the offsets of each in turn, at rows that are written `side_by_side`."""
        design, size = self.labelled.model.design, len(columns)
        X, offset = columns[:, : len(design.names)], columns[:, len(design.names)]
        if (causes := self.labelled.causes) is not None:
            return self.labelled.model.stacking.for_each(X), np.tile(offset, len(causes))
        if self.labelled.model.response.mean_predictors == 1:
            return X, offset
        cases = self.requests.cases(self._rows(columns))
        depth = len(cases.X) // size
        weights = np.eye(depth if self.axis else 1, depth)
        if self.is_ordinal and not self.axis:
            weights[:] = 1 / depth
        L = np.zeros((len(weights), size, cases.X.shape[1]))
        for predictor, piece, own in pieces_of(cases.X, depth):
            for k in weights[:, predictor].nonzero()[0]:
                L[k][:, own] += weights[k, predictor] * piece
        offsets = np.zeros(len(cases.X)) if cases.offset is None else cases.offset
        return L.reshape(-1, L.shape[2]), (weights @ offsets.reshape(depth, size)).ravel()

    def _rows(self, columns: Floats) -> Rows:
        design, kept = self.labelled.model.design, np.arange(len(columns))
        ends = np.cumsum([len(each.names) + 1 for each in (design, *design.joined.values())])
        index, parts = pd.RangeIndex(len(kept)), np.split(columns, ends[:-1], axis=1)
        main, *others = ((index, kept, each[:, :-1], each[:, -1], None, ()) for each in parts)
        joined = {name: Rows(*each) for name, each in zip(design.joined, others, strict=True)}
        return Rows(*main, joined=joined)
