"""A long job shows one progress bar, and Ctrl-C stops it cleanly."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import pytest
import threadpoolctl
import tqdm

import hlikmodels as hm
from hlikmodels import _progress

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")

KIDNEY = hm.datasets.load("kidney")
COX = "Surv(time, status) ~ age + sex"
FRAILTY = COX + " + (1|id)"
PATIENCE = 90  # seconds: ample on a loaded machine, and no job below would end in hours

SCRIPT = """
import signal
import hlikmodels as hm
from hlikmodels import _progress

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
_progress.QUIET_SECONDS = 0
data = hm.datasets.load("kidney")

def fit(data):
    return hm.CoxPH("Surv(time, status) ~ age + sex + (1|id)", data).fit()

"""
ENDLESS_JOBS = {
    "Fitting": "while True: fit(data)",
    "Bootstrap": "fit(data).bootstrap(n_boot=5_000_000, n_jobs=2)",
    "Study": "hm.study(lambda rng: data, fit, 5_000_000)",
}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("label", ENDLESS_JOBS)
def test_ctrl_c_ends_the_program_and_its_workers(label):
    command = [sys.executable, "-c", SCRIPT + ENDLESS_JOBS[label]]
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0, process_group=0) as program:
        overdue = threading.Event()

        def give_up():
            overdue.set()
            os.killpg(program.pid, signal.SIGKILL)

        watchdog = threading.Timer(PATIENCE, give_up)
        watchdog.start()
        printed = b""
        while label.encode() not in printed and (more := program.stderr.read(4096)):
            printed += more
        program.send_signal(signal.SIGINT)
        # Workers inherit the pipe, so it ends only when the last of them has gone.
        printed += program.stderr.read()
        watchdog.cancel()
    assert not overdue.is_set(), printed.decode()
    assert program.returncode == -signal.SIGINT, printed.decode()
    assert printed.rstrip().endswith(b"KeyboardInterrupt"), printed.decode()


def frailty_fit(data=KIDNEY):
    return hm.CoxPH(FRAILTY, data).fit()


def blas_threads():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]


@contextlib.contextmanager
def ctrl_c_at_the_third_step():
    steps = []

    def advance(bar, count):
        steps.append(count)
        if len(steps) == 3:
            signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(_progress._Bar, "advance", advance)
            yield
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.filterwarnings("ignore:.*tasks .*cancelled")
@pytest.mark.parametrize(
    "job",
    [
        lambda fit: frailty_fit(),
        lambda fit: fit.tests(),
        lambda fit: fit.bootstrap(n_boot=100_000, n_jobs=2),
        lambda fit: hm.study(lambda rng: KIDNEY, frailty_fit, 100_000),
    ],
    ids=["fit", "tests", "bootstrap", "study"],
)
def test_work_goes_on_after_ctrl_c(job):
    fit, expected = frailty_fit(), frailty_fit().tests()
    others = set(multiprocessing.active_children())
    with threadpoolctl.threadpool_limits(2):
        threads = blas_threads()
        with ctrl_c_at_the_third_step():
            job(fit)
        assert blas_threads() == threads
    assert set(multiprocessing.active_children()) <= others
    assert _progress._outermost.get() is None
    assert fit.tests().to_numpy() == pytest.approx(expected.to_numpy())
    assert frailty_fit().params.equals(fit.params)


@pytest.fixture
def bars(monkeypatch):
    """The labels of the bars that are drawn, where every job counts as long."""
    labels = []

    class Recorded(tqdm.tqdm):
        def __init__(self, items, label, *args, **options):
            labels.append(label)
            super().__init__(items, label, *args, **options)

    monkeypatch.setattr(tqdm, "tqdm", Recorded)
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    return labels


@pytest.mark.parametrize(
    "model",
    [
        hm.CoxPH(COX, KIDNEY),
        hm.CoxPH(FRAILTY, KIDNEY),
        hm.CoxPH(FRAILTY, KIDNEY, frailty="gamma"),
        hm.SurvReg(FRAILTY, KIDNEY),
        hm.GLM("time ~ age", KIDNEY, family="negativebinomial"),
        hm.HGLM("status ~ age + (1|id)", KIDNEY, family="binomial"),
        hm.HGLM("log(time) ~ age + (1|id)", KIDNEY, dispersion="~ sex"),
        hm.CompetingRisks("Surv(time, status * sex) ~ age", KIDNEY),
    ],
    ids=repr,
)
def test_a_long_fit_shows_one_bar(model, bars):
    model.fit()
    assert bars == ["Fitting"]


@pytest.mark.parametrize(
    ("label", "job"),
    [
        ("Refitting", lambda fit: fit.tests()),
        ("Profiling", lambda fit: fit.conf_int(method="profile")),
        ("Bootstrap", lambda fit: fit.bootstrap(n_boot=20, rng=0)),
        ("Study", lambda fit: hm.study(lambda rng: KIDNEY, frailty_fit, 3)),
    ],
)
def test_the_fits_within_a_long_job_show_no_bars(label, job, bars):
    fit = hm.CoxPH(COX, KIDNEY).fit()
    bars.clear()
    job(fit)
    assert set(bars) == {label}


def test_a_quick_fit_prints_nothing(capsys, monkeypatch):
    monkeypatch.setattr(_progress, "QUIET_SECONDS", PATIENCE)
    frailty_fit()
    assert capsys.readouterr() == ("", "")
