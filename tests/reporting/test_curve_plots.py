import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx

import hlikmodels as hm
from hlikmodels.reporting.curve_plots import plot_curves


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


def test_survival_plot_shows_the_curves_and_the_numbers_at_risk(ax):
    fit = hm.SurvFit("Surv(time, status) ~ sex", hm.datasets.load("lung")).fit()
    assert fit.plot(times=[0, 365], ax=ax) is ax
    men = fit.survival_function().query("group == 'sex=1'")
    assert ax.lines[0].get_ydata() == approx([1, *men["survival"]])
    assert len(ax.collections) == 2
    texts = [text.get_text() for text in ax.texts]
    assert texts == ["Number at risk", "sex=1", "138", "35", "sex=2", "90", "30"]


def test_the_numbers_at_risk_follow_the_limits(ax):
    lung = hm.datasets.load("lung")
    hm.SurvFit("Surv(time, status) ~ 1", lung).fit().plot(ax=ax)
    ax.set_xlim(100, 400)
    ax.figure.draw_without_rendering()
    heading, _, *counts = ax.texts
    ticks = [x for x in ax.get_xticks() if 100 <= x <= 400]
    assert heading.xy[0] == 100
    assert [(text.xy[0], int(text.get_text())) for text in counts] == [
        (x, (lung["time"] >= x).sum()) for x in ticks
    ]


def test_chosen_times_leave_the_view_and_come_back(ax):
    hm.SurvFit("Surv(time, status) ~ 1", hm.datasets.load("lung")).fit().plot(times=[0, 365], ax=ax)
    for limits, shown in [((100, 400), ["65"]), ((100, 200), []), ((0, 400), ["228", "65"])]:
        ax.set_xlim(limits)
        assert [text.get_text() for text in ax.texts[2:]] == shown


def test_incidence_plot_has_a_curve_for_each_group_and_cause(ax):
    data = {"t": [1, 2, 3, 4], "cause": [1, 2, 0, 1], "g": [r"$\bad{$", "b"] * 2}
    hm.SurvFit("Surv(t, cause) ~ g", data).fit().plot(ax=ax)
    ax.figure.draw_without_rendering()  # would fail if the label were read as mathtext
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [f"g={g}, cause {k}" for g in data["g"][:2] for k in (1, 2)]


def test_a_long_curve_is_thinned_without_moving(ax):
    time = np.random.default_rng(0).exponential(size=50_000)
    frame = hm.SurvFit("Surv(time) ~ 1", {"time": time}).fit().survival_function()
    x, y = plot_curves(frame, ax=ax).lines[0].get_data()
    assert len(x) < 16_000
    assert (
        np.abs(y[np.searchsorted(x, frame["time"], "right") - 1] - frame["survival"]).max() < 3e-4
    )


def test_too_many_curves_are_refused(ax):
    with pytest.raises(ValueError, match="at most 60 curves"):
        hm.SurvFit("Surv(t) ~ t", {"t": np.arange(61)}).fit().plot(ax=ax)
