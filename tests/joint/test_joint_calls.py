"""What a joint model accepts, refuses and reports."""

import pickle
from functools import cache

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from joint_designs import KINDS, VALUE, cohort, exposures, marker, recurrences, weibull, with_marker
from public_calls import call, public_names
from pytest import approx

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HauckDonnerWarning")
VISITS, PATIENTS = cohort(1, 60)
NEW = VISITS.merge(PATIENTS).query("id == 3 and t < 2")


@cache
def fitted():
    return with_marker()(VISITS, PATIENTS).fit()


def joint(y=None, death=None, **options):
    models = {"y": y or marker(VISITS), "death": death or weibull(PATIENTS)}
    return hm.Joint(models, **{"id": "id", "time": "t"} | options)


def test_bilirubin_as_in_jm():
    """The figures are those of R's JM 1.5.2, weibull-PH-aGH, which stops a little short."""
    visits, patients = hm.datasets.load("pbc_visits"), hm.datasets.load("pbc_patients")
    death = hm.SurvReg("Surv(years, dead) ~ trt + age", patients, metric="hazard")
    fit = joint(hm.HGLM("log(bili) ~ year + (year|id)", visits), death, time="year").fit()
    assert fit.params["y"].tolist() == approx([0.49270, 0.18476], rel=1e-3)
    assert fit.association.iloc[0, :2].tolist() == approx([1.35383, 0.10124], rel=2e-3)
    assert fit.llf == approx(-1892.271, abs=0.02)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_is_near_its_truth(name):
    kind = KINDS[name]
    fit = kind.build(*kind.draw(0, 100)).fit(inference="wald")
    assert fit.converged
    assert abs(fit.params[kind.name] - kind.truth) < 2.5 * fit.bse[kind.name]


def test_rows_are_matched_by_id_whatever_their_order_and_units():
    visits = VISITS.sample(frac=1, random_state=1).eval("t = 365 * t").eval("y = 1000 * y + 5000")
    patients = PATIENTS[::-1].eval("time = 365 * time").astype({"id": str})
    model = with_marker()(visits, patients)
    patients["id"] = 0  # too late to matter
    found = model.fit().association.iloc[0, :2].to_numpy()
    assert 1000 * found == approx(fitted().association.iloc[0, :2].to_numpy(), rel=1e-4)


def test_a_subject_without_measurements_still_counts():
    visits = VISITS.assign(y=VISITS["y"].mask(VISITS["id"] == 5))
    fit = joint(marker(visits)).fit()
    effects = fit.random_effects().query("term == 'Intercept'").set_index("level")["se"]
    assert effects.idxmax() == 5
    assert "more with missing values" in str(fit.summary())


def test_a_collinear_column_is_nan():
    with pytest.warns(hm.CollinearityWarning):
        death = hm.SurvReg("Surv(time, dead) ~ x + I(2 * x)", PATIENTS, metric="hazard")
        fit = joint(death=death).fit()
    assert fit.params.dropna().tolist() == approx(fitted().params.tolist(), abs=1e-5)
    assert fit.aic == approx(fitted().aic)


def test_tests_profiles_and_anova_agree():
    fit, wider = fitted(), joint(association=["value", "slope"]).fit()
    lower, _ = fit.conf_int(method="profile").loc[VALUE]
    assert fit.tests(f"value(y)@death = {lower}")["lr_p"].item() == approx(0.05, abs=1e-3)
    lr = wider.test_association()["lr"]["slope(y)@death"]
    assert hm.anova(fit, wider)["lr"].iloc[1] == approx(lr, abs=0.02)
    with pytest.raises(ValueError, match="cannot be compared"):
        hm.anova(fit, joint(association="effects").fit())
    with pytest.raises(ValueError, match="cannot be compared"):
        hm.anova(fit, joint(death=hm.CoxPH("Surv(time, dead) ~ x", PATIENTS)).fit())


def test_few_subjects_widen_the_intervals_that_compare_them():
    model = with_marker()(*cohort(0, 12))
    fit, plain = model.fit(), model.fit(inference="wald")
    assert fit.denominator_df.tolist() == [10, 10, np.inf, np.inf, np.inf]
    reach = 2.228139 * np.sqrt(12 / 10) * fit.bse["y", "t"]  # t on 10 df
    assert fit.conf_int().loc[("y", "t"), "upper"] == approx(fit.params["y", "t"] + reach)
    assert np.isinf(plain.denominator_df).all()
    assert "Few subjects" in " ".join(str(fit.summary()).split())


def test_pickles_and_files(tmp_path):
    fit, path = fitted(), tmp_path / "joint.hlik"
    fit.save(path)
    for other in (hm.load(path), pickle.loads(pickle.dumps(fit))):
        assert other.params.equals(fit.params)
        assert str(other.summary()) == str(fit.summary())
        assert other.survival_function(NEW).to_numpy() == approx(fit.survival_function(NEW).values)
    profile = fit.profile(VALUE)
    profile.save(path)
    assert str(hm.load(path)) == str(profile)
    with pytest.raises(ValueError, match="only with its data"):
        fit.save(path, data=False)


def test_every_call_works_or_refuses():
    matplotlib.use("Agg")
    refused = set()
    for name in public_names(fitted()):
        try:
            call(fitted(), name, NEW, [2, 4], "x")
        except ValueError:
            refused.add(name)
    plt.close("all")
    assert {"predict", "simulate", "residuals"} < refused
    assert not refused & {"summary", "report", "plot_survival", "plot_profile", "rstar", "delta"}


def test_recurrences_so_far_raise_the_predicted_risk():
    rows, patients = recurrences(1, 60)
    fit = KINDS["Recurrences and death"].build(rows, patients).fit()
    new = {"id": [1, 2, 2, 2], "start": [0, 0, 0.3, 0.6], "stop": [1, 0.3, 0.6, 1]}
    new |= {"event": [False, True, True, False], "x": [0] * 4}
    calm, frail = fit.survival_function(new, 3)["survival"]
    assert frail < calm - 0.05


def test_a_column_may_have_the_name_of_a_model():
    assert (
        fitted()
        .survival_function(NEW.to_dict("list"), 4)
        .equals(fitted().survival_function(NEW, 4))
    )


def late_visits():
    return VISITS.assign(t=VISITS["t"] + 9 * (VISITS["id"] == PATIENTS.query("dead")["id"].min()))


def one_reading():
    readings, subjects = exposures(1, 60)
    w = hm.HGLM("w ~ 1 + (1|id)", readings[1:].drop_duplicates("id"))
    return hm.Joint({"w": w, "y": hm.GLM("y ~ 1", subjects)}, id="id").fit()


REFUSALS = {
    "'y' have subject 7, whom those of 'death' lack": lambda: joint(
        death=weibull(PATIENTS.drop(7))
    ),
    r"'death' have 2 subjects \(0, 1\)": lambda: joint(marker(VISITS.query("id > 1"))),
    "after the event of 'death', for subject": lambda: joint(marker(late_visits())),
    "no column 'id'": lambda: joint(death=weibull(PATIENTS.drop(columns="id"))),
    "not a column": lambda: joint(time="year"),
    r"not identified.*slope\(y\)@death": lambda: joint(association=["slope", "effects"]).fit(),
    "no random part": lambda: joint(hm.HGLM("y ~ t + (1|id)", VISITS), association="slope").fit(),
    "t changes within.*time=": lambda: joint(time=None),
    "count changes within": lambda: joint(hm.HGLM("y ~ t + count + (1|id)", VISITS)),
    "defined at every t": lambda: joint(hm.HGLM("y ~ factor(t) + (1|id)", VISITS)).fit(),
    "metric='hazard'": lambda: joint(death=hm.SurvReg("Surv(time, dead) ~ x", PATIENTS)),
    "sandwich": lambda: joint(death=hm.CoxPH("Surv(time, dead) ~ x", PATIENTS, robust=True)),
    "grouped by id": lambda: joint(hm.HGLM("y ~ 1 + (1|t)", VISITS)),
    "not been fitted": lambda: joint(death=weibull(PATIENTS).fit()),
    "Nothing ties": lambda: joint(hm.GLM("y ~ t", VISITS)),
    "names 'z'": lambda: joint(association={"death": {"z": "value"}}),
    "separated": lambda: joint(death=hm.CoxPH("Surv(time, dead) ~ dead", PATIENTS)).fit(),
    "no earlier than": lambda: fitted().survival_function(NEW, start=0.5),
    "cannot be refitted with a variance": lambda: str(fitted().profile("var(1@y|id)")),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusals(words):
    with pytest.raises(ValueError, match=words):
        REFUSALS[words]()


def test_one_reading_cannot_tell_the_error_from_the_exposure():
    with pytest.raises(ValueError, match=r"identif|one row|as many"):
        one_reading()
    assert np.isfinite(KINDS["Measurement error"].build(*exposures(1, 60)).fit().bse).all()
