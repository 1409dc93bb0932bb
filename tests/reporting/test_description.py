import pickle

import numpy as np
import pandas as pd
import pytest

import hlikmodels as hm
from hlikmodels.inference.hypotheses import Tester as Refitter
from hlikmodels.reporting import report, summary


def counts(n):
    rng = np.random.default_rng(n)
    data = pd.DataFrame({"x": rng.normal(size=n), "f": rng.choice(list("abc"), n)})
    return data.assign(g=np.arange(n) % 6, y=rng.poisson(np.exp(1 + data["x"] / 2)))


def described(n):
    fit = hm.GLM("y ~ x + f + cluster(g)", counts(n), family="poisson").fit()
    return fit, pickle.dumps(fit._describer.description)


def test_a_description_alone_prints_the_summary_and_the_report():
    fit, stored = described(120)
    about = pickle.loads(stored)
    assert str(summary.standard(about, fit.conf_int(0.1), 0.1)) == str(fit.summary(0.1))
    assert report.paragraph(about.methods, about.coefficients, 0.1) == fit.report(0.1)


def test_a_description_does_not_grow_with_the_rows():
    assert len(described(6000)[1]) < len(described(120)[1]) + 200


def test_only_a_summary_pays_for_refits(monkeypatch):
    tested, test = [], Refitter.test
    monkeypatch.setattr(Refitter, "test", lambda *given: tested.append(1) or test(*given))
    fit = hm.GLM("y ~ x + f", counts(120), family="poisson").fit(inference="likelihood")
    assert "likelihood-ratio tests" in fit.report()
    assert "Generalised linear model" in repr(fit)
    assert not tested
    fit.summary()
    assert tested


@pytest.mark.parametrize(
    ("family", "present", "absent"),
    [("gaussian", "Deviance", "Dispersion"), ("negativebinomial", "Theta", "(SE")],
)
def test_a_penalised_summary_claims_no_dispersion_or_error_that_it_lacks(family, present, absent):
    data = counts(120).assign(y=lambda d: d["y"] * (1 + d["g"]))
    text = str(hm.GLM("y ~ x + f", data, family=family).fit_regularized(alpha=0.01).summary())
    assert text.lower().count(present.lower()) == 1
    assert absent not in text
