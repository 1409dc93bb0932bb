"""The methods paragraph of any fit."""

from hlikmodels.reporting import departures
from hlikmodels.reporting.description import Coefficients, Methods, PosteriorDescription
from hlikmodels.reporting.formatting import SOFTWARE, level, listing

_NOT_CONVERGED = "THE FIT DID NOT CONVERGE, so its results should not be reported."
_PROPER_NAMES = ("Cox", "Fine", "Gaussian", "Poisson", "Weibull", "Kaplan", "Royston")


def with_article(title: str) -> str:
    """Put a title into the middle of a sentence."""
    if not title.startswith(_PROPER_NAMES) and title[1:2].islower():
        title = title[0].lower() + title[1:]
    return f"{'an' if title[0] in 'aeiouAEIOU' else 'a'} {title}"


def paragraph(methods: Methods, fit: Coefficients, alpha: float) -> str:
    """Describe the model, the data, the estimation, the inference and the software."""
    sentences = [*methods.details, f"Estimation was by {methods.estimation}."]
    if len(fit.names):
        sentences += departures.sentences(fit, level(alpha))
        if fit.robust:
            sentences.append(f"Standard errors are robust (sandwich){methods.clusters}.")
    if separated := listing(fit.brief[fit.separated]):
        sentences.append(f"Because of separation, there is no finite estimate for {separated}.")
    if aliased := listing(fit.brief[fit.aliased]):
        sentences.append(f"Collinearity left no estimate for {aliased}.")
    return _joined(methods, sentences, fit.converged)


def posterior_paragraph(about: PosteriorDescription, alpha: float) -> str:
    """Describe the model, the prior and the method of a Bayesian fit."""
    sentences = [
        f"Estimation was Bayesian: {about.methods.estimation}.",
        *about.methods.details,
        f"We report posterior means and {level(alpha)} equal-tailed credible intervals.",
    ]
    return _joined(about.methods, sentences, about.converged)


def _joined(methods: Methods, sentences: list[str], converged: bool) -> str:
    first = f"We fitted {methods.model} to {methods.data}{methods.excluded}."
    return " ".join([first, *sentences, *[_NOT_CONVERGED] * (not converged), SOFTWARE])
