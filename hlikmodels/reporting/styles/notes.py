"""What we add under another program's layout."""

from typing import TYPE_CHECKING

from hlikmodels.reporting import departures
from hlikmodels.reporting.document import Block
from hlikmodels.reporting.summary import closing_notes

if TYPE_CHECKING:
    from hlikmodels.results.regression import RegressionResults


def notes(results: "RegressionResults", *remarks: str) -> list[Block]:
    """Give the p-values to report in place of Wald's, then the warnings."""
    return closing_notes(results, [*remarks, *departures.beside_plain_figures(results)])
