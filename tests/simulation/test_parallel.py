import joblib
import numpy as np
import pytest

from hlikmodels import _progress
from hlikmodels._parallel import Failure, run_tasks


def test_values_depend_on_the_seed_and_not_on_the_workers():
    def draw(item, rng):
        return item + rng.random()

    alone = run_tasks(draw, range(200), rng=1)
    assert np.floor(alone).tolist() == list(range(200))
    assert len(set(np.mod(alone, 1))) == 200
    assert run_tasks(draw, range(200), rng=1, n_jobs=2) == alone
    assert run_tasks(draw, range(200), rng=2) != alone
    with joblib.parallel_config(backend="threading", n_jobs=3):
        assert run_tasks(draw, range(200), rng=np.random.default_rng(1)) == alone


def test_a_failure_keeps_its_place():
    values = run_tasks(lambda item, rng: 1 / item, [1, 0, 2])
    assert values == [1, Failure("ZeroDivisionError: division by zero"), 0.5]


def test_an_interrupt_stops_the_job():
    started = []

    def task(item, rng):
        started.append(item)
        if item == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_tasks(task, range(100))
    assert started == [0, 1, 2, 3]


def test_only_a_long_job_shows_progress(capsys, monkeypatch):
    run_tasks(lambda item, rng: item, range(5), label="Refits")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    run_tasks(lambda item, rng: item, range(5), label="Refits")
    assert "Refits" in capsys.readouterr().err


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_bad_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        run_tasks(lambda item, rng: item, range(5), n_jobs=n_jobs)
