"""How a model's linear predictor becomes a mean or a ratio, and what those are called."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.formula import Design
from hlikmodels.formula.syntax import parse
from hlikmodels.formula.values import label
from hlikmodels.inference.estimates.scales import IDENTITY, LOG, LOGIT, Scale
from hlikmodels.responses.base import Response
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.requests import requests_of
from hlikmodels.results.prediction.targets import Answer

_PROBES = np.array([0.3, 0.7])
# For each kind of ratio: what the link, its inverse and a ratio of those are called.
_NAMES = {
    "HR": ("Log relative hazard", "Relative hazard", "Hazard ratio"),
    "TR": ("Log time", "Time", "Time ratio"),
    "OR": ("Log odds", "Probability", "Risk ratio"),
    "RR": ("Log rate", "Rate", "Rate ratio"),
    "risk ratio": ("Log risk", "Probability", "Risk ratio"),
    "mean ratio": ("Log mean", "Mean", "Ratio of means"),
}


def refuse_curve(labelled: LabelledFit) -> None:
    """Refuse a nonlinear model, for a call that works on one linear predictor."""
    if labelled.design is not None and labelled.model.response.is_curve:
        raise ValueError(
            "This needs one linear predictor, and a nonlinear model has one for each parameter. "
            "Use standardize() for the means, or predict(newdata, kind=) for a parameter."
        )


@dataclass(frozen=True)
class Outcome:
    """The scale of a linear predictor, and the names of what follows from it."""

    scale: Scale
    link_name: str
    mean_name: str
    ratio_name: str
    subject: str = ""  # as in " of y"
    is_probability: bool = False
    is_relative: bool = False  # to a baseline hazard
    is_joint: bool = False  # whether the outcome's mean depends on more than this predictor
    remark: str = ""  # on what the link is
    part: str = ""  # which ends the names, if the link is that of one part of the model

    @classmethod
    def of(cls, labelled: LabelledFit, ratio: str | None) -> Self:
        """Describe a fit, the exponentials of whose coefficients are any `ratio`."""
        design, response = labelled.model.design, labelled.model.response
        refuse_curve(labelled)
        if labelled.model.outcome_kind != "values":
            names = _NAMES.get(ratio or "", ("Time", "Time", "Time ratio"))
            return cls(LOG if ratio else IDENTITY, *names, is_relative=ratio == "HR")
        subject = f" of {design.values.name}"
        if (levels := requests_of(labelled).levels) is not None:
            return cls._of_levels(labelled, levels, subject)
        if "zero" not in labelled.parts:
            return cls._of_mean(response, labelled.model, ratio, subject)
        part = " in the count part"
        counts = cls._of_mean(response.counts, labelled.model, ratio, subject)
        return replace(
            counts,
            link_name=counts.link_name + part,
            ratio_name=counts.ratio_name + part,
            is_joint=True,
            remark="These leave out the zero part. kind='response' gives the overall means.",
            part=part,
        )

    @classmethod
    def of_answer(cls, answer: Answer, subject: str) -> Self:
        """Describe averages of the predictions themselves."""
        name = "Probability" if answer.name == "Risk" else answer.name
        names = name, name, answer.ratio_name
        return cls(IDENTITY, *names, subject, answer.is_probability, is_joint=True)

    @classmethod
    def _of_levels(cls, labelled: LabelledFit, levels: pd.Index, subject: str) -> Self:
        model = labelled.model
        name, remark = "Log odds", f"The odds are of each level against {label(levels[0])}."
        if "thresholds" in labelled.parts:
            way = "higher" if model.response.sign > 0 else "lower"
            name, remark = "Latent mean", f"Larger values favour the {way} levels{subject}."
        scale = _without_mean("logit" if model.link == "logit" else "link")
        return cls(scale, name, "Probability", "Risk ratio", subject, is_joint=True, remark=remark)

    @classmethod
    def _of_mean(cls, response: Response, model: Any, ratio: str | None, subject: str) -> Self:
        if (scale := _scale_of(response)) is None:
            names = "Linear predictor", *_NAMES["mean ratio"][1:]
            return cls(_without_mean("link"), *names, subject, is_joint=True)
        if (family := getattr(model, "family", None)) == "beta":
            link_name = "Logit of the mean" if scale is LOGIT else "Linear predictor"
            return cls(scale, link_name, *_NAMES["mean ratio"][1:], subject, True)
        is_probability = scale is LOGIT or family in ("binomial", "quasibinomial", "betabinomial")
        plain = ("Probability", "Risk ratio") if is_probability else _NAMES["mean ratio"][1:]
        names = _NAMES.get(
            ratio or "", (plain[0] if scale is IDENTITY else "Linear predictor", *plain)
        )
        if scale is IDENTITY and _is_logged(model.design):
            return cls(LOG, "Mean", "Geometric mean", "Ratio of geometric means", subject)
        return cls(scale, *names, subject, is_probability)

    @property
    def has_ratios(self) -> bool:
        return self.scale.name in ("log", "logit")

    @property
    def effect_notes(self) -> list[str]:
        """Say which way the effects on an outcome with levels point."""
        return [self.remark] * bool(self.remark and not self.part)

    @property
    def effect_name(self) -> str:
        """What a difference on the link is called, once it is a ratio where it can be."""
        if self.has_ratios:
            return "Odds ratio" + self.part if self.scale.name == "logit" else self.ratio_name
        return f"Difference in {self.link_name.lower()}"

    def notes(self, on_link: bool, is_mixed: bool) -> list[str]:
        """Say what the means are of, where that may surprise."""
        if self.is_relative:
            return ["Hazards are relative to that where every column of the model matrix is 0."]
        if on_link:
            return [self.remark] * bool(self.remark)
        is_straight = self.scale is IDENTITY and not self.is_joint
        if is_straight or not is_mixed or self.mean_name == "Geometric mean":
            return []
        return ["These are for random effects of 0. standardize() gives the population's means."]


def _is_logged(design: Design) -> bool:
    """Whether the outcome is written as a natural logarithm, as in a study of bioequivalence."""
    left = parse(design.formula)[0]
    return left is not None and left.bare.calls("log", "np.log") and len(left.bare.args) == 1


def _mean(response: Response, slope: bool, eta: Floats) -> Floats:
    scales = [np.zeros(1)] * (len(response.predictors) - 1)
    mean, slopes = response.mean([eta, *scales])
    return slopes[0] if slope else mean


def _no_mean(eta: Floats) -> Floats:
    raise ValueError(
        "The means of this model do not follow from these on the link. Ask for kind='response', "
        "and compare those."
    )


def _without_mean(name: str) -> Scale:
    """Return a link of this `name`, whose inverse is not the outcome's mean."""
    return Scale(name, _no_mean, _no_mean, _no_mean)


def _scale_of(response: Response) -> Scale | None:
    """Recognise the links under which contrasts are differences, ratios or odds ratios.

    Returns None if the mean depends on other predictors too.
    """
    means, slopes = response.mean([_PROBES, *[np.zeros(1)] * (len(response.predictors) - 1)])
    if any(np.any(slope) for slope in slopes[1:]):
        return None
    for scale in (IDENTITY, LOG, LOGIT):
        if np.abs(scale.inverse(_PROBES) - means).max() < 1e-12:
            return scale
    mean, slope = partial(_mean, response, False), partial(_mean, response, True)
    family = getattr(response, "family", None)
    domain = family.predictor_range if family else IDENTITY.domain
    return Scale("link", _no_mean, mean, slope, domain)
