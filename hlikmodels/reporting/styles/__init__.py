"""Summaries in the layouts of R and SAS, for comparing line by line."""

from typing import Any

glm_styles: Any = None  # until the hooks that import it have gone


def sas_procedure(model: Any) -> str:
    """Use the one in ``results.sas_figures``."""
    from hlikmodels.results import sas_figures

    return sas_figures.sas_procedure(model)
