"""Likelihood and h-likelihood inference for survival, generalised linear and mixed models."""

from hlikmodels import datasets
from hlikmodels._version import __version__
from hlikmodels.exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    DataWarning,
    FewEventsWarning,
    HauckDonnerWarning,
    HeywoodWarning,
    HlikWarning,
    SeparationWarning,
)
from hlikmodels.models.competing import CompetingRisks
from hlikmodels.models.cox import CoxPH
from hlikmodels.models.gee import GEE
from hlikmodels.models.glm import GLM
from hlikmodels.models.hglm import HGLM
from hlikmodels.models.joint.model import Joint
from hlikmodels.models.likelihood import HLikelihood, Likelihood
from hlikmodels.models.mmrm import MMRM
from hlikmodels.models.multistate import MultiState
from hlikmodels.models.multivariate import MultivariateNormal
from hlikmodels.models.nonlinear import Nonlinear
from hlikmodels.models.planning import plan_cox
from hlikmodels.models.recurrent import MeanCumulative
from hlikmodels.models.restricted_mean import RestrictedMean
from hlikmodels.models.splitting import split_follow_up
from hlikmodels.models.survfit import SurvFit
from hlikmodels.models.survreg import SurvReg
from hlikmodels.results.anova import anova
from hlikmodels.results.estimates.estimates import Estimates
from hlikmodels.results.pooling import pool
from hlikmodels.results.simulation.study import study
from hlikmodels.results.subgroups.results import Subgroups
from hlikmodels.results.tabulation.table import table
from hlikmodels.saving.load import load

__all__ = [
    "GEE",
    "GLM",
    "HGLM",
    "MMRM",
    "CollinearityWarning",
    "CompetingRisks",
    "ConvergenceWarning",
    "CoxPH",
    "DataWarning",
    "Estimates",
    "FewEventsWarning",
    "HLikelihood",
    "HauckDonnerWarning",
    "HeywoodWarning",
    "HlikWarning",
    "Joint",
    "Likelihood",
    "MeanCumulative",
    "MultiState",
    "MultivariateNormal",
    "Nonlinear",
    "RestrictedMean",
    "SeparationWarning",
    "Subgroups",
    "SurvFit",
    "SurvReg",
    "__version__",
    "anova",
    "datasets",
    "load",
    "plan_cox",
    "pool",
    "split_follow_up",
    "study",
    "table",
]
