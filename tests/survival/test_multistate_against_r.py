"""MultiState against survival and mstate (tests/reference/multistate.R)."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.FewEventsWarning")

TESTS = Path(__file__).parents[1]
R = json.loads((TESTS / "reference/multistate.json").read_text())
DATA = pd.read_csv(TESTS / "data/returns.csv")
MGUS = hm.datasets.load("illness_death")
STATES = ("well", "ill", "severe", "dead", "hospice")
NEW, TIMES = pd.DataFrame({"x": [-1, 1.5], "z": [0, 1]}), [0.25, 2, 5.1, 9]
DEATHS = ["well -> dead", "ill -> dead"]


def fit(terms, data=DATA, **options):
    formula = f"Surv(start, stop, to) ~ {terms}"
    return hm.MultiState(formula, data, id="id", **{"state": "state"} | options).fit()


def by_state(frame, column):
    """In R's order: the time varies fastest, then the curve, then the state."""
    return np.concatenate([frame.loc[frame["state"] == state, column] for state in STATES])


@pytest.mark.parametrize(
    ("name", "terms", "options"),
    [
        ("plain", "1", {}),
        ("plain", "1", {"state": None, "initial": "well"}),
        ("groups", "strata(z)", {}),
        ("weighted", "1", {"weights": "w"}),
        ("clustered", "cluster(centre)", {}),
        ("late", "1", {"data": DATA[DATA["late"] == 0]}),
    ],
)
def test_aalen_johansen_and_its_jackknife(name, terms, options):
    found = fit(terms, **options).state_probabilities(times=TIMES)
    for column, expected in R["aalen_johansen"][name].items():
        assert by_state(found, column) == approx(expected, abs=1e-10)


def test_aalen_johansen_from_a_later_state():
    found = fit("1").state_probabilities(times=TIMES[1:], start_state="ill", start_time=2)
    for column, expected in R["aalen_johansen"]["from_ill"].items():
        assert by_state(found, column) == approx(expected, abs=1e-10)


def test_time_in_state():
    found = fit("1").time_in_state(horizon=7.1)
    for column, expected in R["time_in_state"].items():
        assert by_state(found, column) == approx(expected, rel=1e-9)


def test_transition_table():
    table = fit("1").transition_table()
    assert table.to_numpy().tolist() == R["transitions"][:3]
    assert (*table.index, *table.columns) == (*STATES[:3], *STATES, "censored")


def our_name(name):
    if found := re.fullmatch(r"(\w+)_(\d):(\d)", name):
        return f"{STATES[int(found[2]) - 1]} -> {STATES[int(found[3]) - 1]}", found[1]
    return (
        ("ill -> dead", "baseline")
        if "ph" in name
        else (" & ".join([*DEATHS, "severe -> dead"]), name)
    )


OWN = {"well -> ill": "~ . + z", ("ill", "well"): "~ z + x", "severe -> hospice": "~ 1"}
NO_Z = dict.fromkeys(["-> ill", "-> well", "-> severe", "-> hospice"], "~ x")


@pytest.mark.parametrize(
    ("name", "terms", "options"),
    [
        ("breslow", "x + z", {}),
        ("efron", "x + z", {"ties": None}),
        ("formulas", "x", {"formulas": OWN}),
        ("shared", "x + z", {"formulas": NO_Z, "shared": "z"}),
        ("proportional", "x + z", {"shared_baselines": DEATHS}),
        ("same_baseline", "x + z", {"shared_baselines": [DEATHS], "proportional": False}),
    ],
)
def test_cox_models_and_their_curves(name, terms, options):
    expected, options = R["cox"][name], {"ties": "breslow"} | options
    plain, robust = fit(terms, **options), fit(terms, robust=True, **options)
    names = list(map(our_name, expected["names"]))
    assert len(plain.params) == len(names)
    assert plain.params[names].to_numpy() == approx(expected["params"], abs=1e-7)
    assert plain.bse[names].to_numpy() == approx(expected["bse"], rel=1e-6)
    assert robust.bse[names].to_numpy() == approx(expected["robust"], rel=1e-6)
    if name != "formulas":  # R leaves out the likelihood of a transition without covariates
        assert plain.llf == approx(expected["llf"], rel=1e-10)
    # R gives transitions that share a baseline one hazard, even where their coefficients differ.
    if "shared_baselines" not in options:
        found = plain.state_probabilities(NEW, TIMES)
        assert by_state(found, "probability") == approx(expected["probability"], abs=1e-7)


def test_mstate_without_covariates():
    null, expected = fit("1", MGUS, state=None), R["mstate"]
    found = null.state_probabilities(times=[80, 120], start_state="ill", start_time=60.5)
    assert found["probability"][2:].to_numpy() == approx(expected["from_ill"], rel=1e-9)
    stays = null.time_in_state(horizon=240)["mean"].to_numpy()
    assert stays == approx(expected["length_of_stay"], rel=1e-9)


def test_mstate_with_covariates():
    """mstate multiplies I + dA where we multiply exp(dA), so the curves agree only closely."""
    found, expected = fit("age", MGUS, state=None, ties="breslow"), R["mstate"]["cox"]
    curves = found.state_probabilities({"age": [60]}, [60, 180])
    assert curves["probability"].to_numpy() == approx(expected["probability"], abs=2e-3)
    # Few are ever at risk when ill, so there the two differ by much in a single step.
    others = (curves["state"] != "ill").to_numpy()
    assert curves["se"].to_numpy()[others] == approx(np.array(expected["se"])[others], rel=0.02)
    hazards = found.baseline_hazard(180, centred=False)["cumulative_hazard"].to_numpy()
    assert hazards * np.exp(60 * found.params.to_numpy()) == approx(expected["hazards"], rel=1e-6)


def test_time_since_entry_to_the_state():
    found = fit("age", MGUS, state=None, clock="entry")
    assert found.params.to_numpy() == approx(R["mstate"]["reset"]["params"], rel=1e-6)
    assert found.bse.to_numpy() == approx(R["mstate"]["reset"]["bse"], rel=1e-6)
