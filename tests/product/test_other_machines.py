"""Machines that lack a cache or a console, and programs that bring their own parallelism."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import hlikmodels as hm
from hlikmodels import _kernel, _progress

KIDNEY = hm.datasets.load("kidney")
COX = "Surv(time, status) ~ age + sex"


def test_a_loop_is_compiled_where_no_cache_can_be_written(monkeypatch):
    from numba.core import caching

    def read_only(locator):
        raise PermissionError

    def total(values):
        return values.sum()

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    compiled = _kernel.kernel(total, np.inf)
    assert compiled is not total
    assert compiled(np.arange(4.0)) == 6


def test_fits_in_threads_give_blas_its_threads_back():
    def threads():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]

    model = hm.CoxPH(COX, KIDNEY)
    model.fit()  # loads every library
    before = threads()
    # Not a context, within which threadpoolctl would let no other thread set a limit.
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        library.set_num_threads(2)
    try:
        raised = threads()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: model.fit(), range(60)))
        assert threads() == raised
    finally:
        threadpoolctl.threadpool_limits(max(before))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_multiprocessing_backend_takes_closures_and_gives_the_same_values():
    def run():
        study = hm.study(
            lambda rng: KIDNEY.sample(60, random_state=rng),
            lambda data: hm.CoxPH(COX, data).fit(),
            4,
            rng=0,
        )
        return study.summary().as_text(), hm.CoxPH(COX, KIDNEY).fit().bootstrap(n_boot=6, rng=0).bse

    alone = run()
    with joblib.parallel_config("multiprocessing", n_jobs=2):
        shared = run()
    assert shared[0] == alone[0]
    assert_allclose(shared[1], alone[1])


def test_a_long_fit_needs_no_standard_error(monkeypatch):
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", None)
    assert hm.CoxPH(f"{COX} + (1|id)", KIDNEY).fit().converged


def test_workers_start_without_standard_streams():
    script = """
import os, sys
from hlikmodels._parallel import try_tasks
sys.stdout = sys.stderr = None
os.close(2)
values = try_tasks(lambda item, rng: 2 * item, range(3), n_jobs=2).all()
sys.exit(values != [0, 2, 4] or sys.stderr is not None)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_summary_prints_on_a_cp1252_console(monkeypatch):
    fit = hm.CoxPH(
        "Surv(time, status) ~ g", KIDNEY.assign(g=np.where(KIDNEY.age < 50, "<50", "≥50"))
    )
    summary, console = fit.fit().summary(), io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    print(summary, flush=True)
    assert b"g[T.>=50]" in console.buffer.getvalue()
    assert "g[T.≥50]" in summary.as_text()


@pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
def test_the_names_of_draws_have_no_slash_for_arviz_to_refuse():
    model = hm.HGLM("Reaction ~ I(Days/2) + (1|Subject)", hm.datasets.load("sleepstudy"))
    fit = model.fit("Gibbs", rng=0, chains=2, draws=20)
    assert list(fit.draws)[:2] == ["Intercept", "I(Days÷2)"]
    assert_allclose(fit.draws["I(Days/2)"], fit.draws["I(Days÷2)"])
    assert list(fit.diagnostics.index[:2]) == list(fit.params.index)
