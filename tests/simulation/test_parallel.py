import joblib
import numpy as np
import pytest

from hlikmodels import _progress
from hlikmodels._parallel import try_tasks


def test_values_depend_on_the_seed_and_not_on_the_workers():
    def draw(item, rng):
        return item + rng.random()

    alone = try_tasks(draw, range(200), rng=1).all()
    assert np.floor(alone).tolist() == list(range(200))
    assert len(set(np.mod(alone, 1))) == 200
    assert try_tasks(draw, range(200), rng=1, n_jobs=2).all() == alone
    assert try_tasks(draw, range(200), rng=2).all() != alone
    with joblib.parallel_config(backend="threading", n_jobs=3):
        assert try_tasks(draw, range(200), rng=np.random.default_rng(1)).all() == alone


def test_a_failure_keeps_its_place():
    found = try_tasks(lambda item, rng: 1 / item, [1, 0, 2])
    assert found.values == {0: 1, 2: 0.5}
    assert found.failures == {1: "ZeroDivisionError: division by zero"}
    with pytest.raises(ValueError, match="division by zero"):
        found.all()


def test_an_interrupt_stops_the_job():
    started = []

    def task(item, rng):
        started.append(item)
        if item == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        try_tasks(task, range(100))
    assert started == [0, 1, 2, 3]


def test_only_a_long_job_shows_progress(capsys, monkeypatch):
    try_tasks(lambda item, rng: item, range(5), label="Refits")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    try_tasks(lambda item, rng: item, range(5), label="Refits")
    assert "Refits" in capsys.readouterr().err


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_bad_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        try_tasks(lambda item, rng: item, range(5), n_jobs=n_jobs)
