"""What we add under another program's layout."""

from typing import TYPE_CHECKING

from hlikmodels.results.reporting import formatting as fmt
from hlikmodels.results.reporting.cautions import brief_names
from hlikmodels.results.reporting.document import Block
from hlikmodels.results.reporting.formatting import listing
from hlikmodels.results.reporting.summary import closing_notes

if TYPE_CHECKING:
    from hlikmodels.results.regression import RegressionResults


def notes(results: "RegressionResults", *remarks: str) -> list[Block]:
    """Give the p-values to report in place of Wald's, then the warnings."""
    texts = list(remarks)
    if (marked := results._needs_likelihood & ~results._fit.aliased).any():
        names = brief_names(results)[marked]
        pairs = zip(names, results.pvalues[marked], strict=True)
        verdicts = listing(f"{fmt.p_value(p)} for {name}" for name, p in pairs)
        texts.append(f"The table has Wald's p-values. Report the likelihood ratio's: {verdicts}.")
    return closing_notes(results, texts)
