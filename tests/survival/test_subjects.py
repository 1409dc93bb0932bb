"""A Cox model of recurrent events counts its subjects, and checks their rows."""

import pytest

import hlikmodels as hm

CGD = hm.datasets.load("cgd").assign(number=lambda d: d.groupby("id").cumcount().clip(upper=2))
RATES = "Surv(tstart, tstop, status) ~ treat + "


def facts(fit):
    return dict(fit.summary().blocks[0].pairs)


@pytest.mark.parametrize(
    "terms", ["cluster(id)", "(1|center) + (1|id)", "cluster(id) + strata(number)"]
)
def test_the_summary_counts_subjects(terms):
    fit = hm.CoxPH(RATES + terms, CGD.sample(frac=1, random_state=0)).fit()
    assert facts(fit)["Subjects"] == "128 (id)" and "Clusters" not in facts(fit)
    assert "203 intervals of 128 subjects with 76 events" in fit.report()


def test_centres_and_marginal_strata_are_no_histories():
    assert "Subjects" not in facts(hm.CoxPH(RATES + "cluster(center)", CGD).fit())
    marginal = hm.CoxPH(RATES + "cluster(id) + strata(number)", CGD.assign(tstart=0)).fit()
    assert facts(marginal)["Clusters"] == "128 (id)"


@pytest.mark.parametrize("terms", ["cluster(id)", "(1|id)"])
def test_an_overlap_names_its_subject(terms, tmp_path):
    slipped = CGD.assign(tstart=CGD.tstart.where(CGD.index != 1, 200))
    with pytest.warns(hm.DataWarning, match="overlap in id = 1. If id names subjects"):
        fit = hm.CoxPH(RATES + terms, slipped).fit()
    assert "Subjects" not in facts(fit)
    fit.save(tmp_path / "fit.hlik", data=False)
    assert "overlap in 1 level." in str(hm.load(tmp_path / "fit.hlik").warnings[0])
