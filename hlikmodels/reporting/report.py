"""The methods paragraph of any fit."""

from typing import TYPE_CHECKING

from hlikmodels._version import __version__
from hlikmodels.formula import Design, Term
from hlikmodels.reporting import departures
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.cautions import brief_names
from hlikmodels.reporting.formatting import listing

if TYPE_CHECKING:
    from hlikmodels.results.presentation import Presentation

RATIOS = {"HR": "hazard ratio", "OR": "odds ratio", "RR": "rate ratio", "TR": "time ratio"}
_PROPER_NAMES = ("Cox", "Fine", "Gaussian", "Poisson", "Weibull", "Kaplan")
_METHODS = {
    "ML": "maximum likelihood",
    "EP": "maximum likelihood",
    "Firth": "Firth's penalised likelihood",
    "REML": "restricted maximum likelihood",
    "PPL": "penalised likelihood",
    "EQL": "extended quasi-likelihood",
}


def with_article(title: str) -> str:
    """Put a title into the middle of a sentence."""
    if not title.startswith(_PROPER_NAMES) and title[1:2].islower():
        title = title[0].lower() + title[1:]
    return f"{'an' if title[0] in 'aeiouAEIOU' else 'a'} {title}"


def method_in_words(name: str) -> str:
    """Spell out the name of an estimation method."""
    return _METHODS.get(name, f"h-likelihood, method {name}" if name.startswith("HL") else name)


def paragraph(results: "Presentation", alpha: float) -> str:
    """Describe the model, the data, the estimation, the inference and the software."""
    design = results._design
    opening = f"We fitted {results._report_model()} to {results._report_data()}"
    if design is not None and (dropped := len(design.index) - results.nobs):
        opening += f", after excluding {dropped:,} with {design.why_dropped}"
    sentences = [opening + "."]
    if design is not None:
        sentences += _design(design)
    sentences += results._report_details()
    sentences.append(f"Estimation was by {results._report_method()}.")
    if len(results._names):
        sentences += _inference(results, alpha)
    sentences += _troubles(results)
    return " ".join([*sentences, f"The analysis used hlikmodels {__version__} for Python."])


def _design(design: Design) -> list[str]:
    terms = [_covariate(design, term) for term in design.terms if term.factors]
    verb = "covariate was" if len(terms) == 1 else "covariates were"
    sentences = [
        f"The {verb} {listing(terms, len(terms))}." if terms else "There were no covariates."
    ]
    if design.offset is not None:
        sentences.append("The model had an offset.")
    if design.random:
        random = [f"{t.name} ({fmt.count(len(t.group.levels), 'level')})" for t in design.random]
        sentences.append(f"Random effects were included as {listing(random, len(random))}.")
    if design.weights is not None:
        sentences.append("Observations were weighted.")
    return sentences


def _covariate(design: Design, term: Term) -> str:
    """Name a term, with its reference level if it is a factor that has one."""
    if len(term.factors) == len(term.levels) == 1:
        [levels] = term.levels.values()
        indicators = all(design.conditions[j] for j in term.columns)
        if indicators and 0 < len(term.columns) < len(levels):
            return f"{design.recoded.get(term.name, term.name)} (reference level {levels[0]})"
    return term.name


def _inference(results: "Presentation", alpha: float) -> list[str]:
    fit, level = results._fit, f"{100 * (1 - alpha):g}%"
    statistic = "t" if "wald" in results._f_tests else "Wald"
    wald = f"two-sided {statistic} tests and {level} confidence intervals"
    sentences = departures.sentences(results, wald, level)
    if fit.robust:
        cluster = results._design and results._design.cluster
        units = ""
        if cluster:
            units = f", clustered by {cluster.name} ({len(cluster.levels):,} clusters)"
        sentences.append(f"Standard errors are robust (sandwich){units}.")
    return sentences


def _troubles(results: "Presentation") -> list[str]:
    fit, names = results._fit, brief_names(results)
    sentences = []
    if (fit.separation != 0).any():
        separated = listing(names[fit.separation != 0])
        sentences.append(f"Because of separation, there is no finite estimate for {separated}.")
    if fit.aliased.any():
        sentences.append(f"Collinearity left no estimate for {listing(names[fit.aliased])}.")
    if not results.converged:
        sentences.append("THE FIT DID NOT CONVERGE, so its results should not be reported.")
    return sentences
