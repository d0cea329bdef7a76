import functools
import gc
import logging
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import ThreadpoolController

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")  # the tests run side by side

os.environ["RIPPLE_NO_COMPILE_HELPER"] = "1"  # the other core is busy too
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report each trainer that it makes

# Whether a command says that it is compiling depends on the tests that ran before it.
logging.getLogger("ripple_env.compiling").disabled = True

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and nohup a hang-up. The commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)  # unlike SIG_IGN, a handler is not inherited


def pytest_collection_finish():
    gc.freeze()  # otherwise each full collection walks through all of torch and JAX


_thread_pools = functools.cache(ThreadpoolController)  # it searches all the loaded libraries


def _limit_threads(limits, user_api):
    return _thread_pools().limit(limits=limits, user_api=user_api)


@pytest.fixture(autouse=True)
def skip_repeated_setup(request, monkeypatch):
    """Skip set-up that is the same in every test, unless the test is about real processes."""
    is_real = any(map(request.node.get_closest_marker, ("slow", "real_workers")))
    if not is_real and sys.platform == "linux":
        from forked_workers import ForkedWorker  # after the threads are limited

        monkeypatch.setattr("ripple_agents.jobs.processes.start_worker_process", ForkedWorker)
        monkeypatch.setattr(os, "fsync", lambda _: None)
        monkeypatch.setattr("ripple_agents.jobs.blas.threadpool_limits", _limit_threads)


@pytest.fixture
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("ripple_env.render.RENDER_FPS", 1000)


@pytest.fixture
def forget_modules(tmp_path_factory):
    """Forget the modules in the tests' folders, as a new process would have."""
    from ripple_agents.user_code.files import users_modules  # after the threads are limited

    def forget():
        for name, module in users_modules().items():
            if Path(module.__file__).is_relative_to(tmp_path_factory.getbasetemp()):
                del sys.modules[name]

    forget()  # other tests have files of the same names
    yield forget
    forget()


@pytest.fixture
def few_rollouts(monkeypatch):
    """For tests that use the analysis, and do not depend on how it settles close calls."""
    monkeypatch.setattr("ripple_agents.analysis.precision._BATCHES", [12])
    monkeypatch.setattr("ripple_agents.analysis.gambles._ROLLOUTS", 8)
    monkeypatch.setattr("ripple_agents.arena.audit._CONFIRMATION_BATCHES", [16])


@pytest.fixture
def no_figures(monkeypatch):
    """For tests that never look at a run's or a study's figure."""
    monkeypatch.setattr("ripple_agents.training.run.draw_curve", lambda _: b"")
    for name in ("whole_figure", "one_panel"):
        monkeypatch.setattr(f"ripple_agents.study.figure.{name}", lambda *_: b"")


@pytest.fixture
def short_evaluations(monkeypatch):
    """For tests that train, and do not depend on how well the run measures its policy."""
    monkeypatch.setattr("ripple_agents.training.evaluation.FINAL_ROUNDS", 4)
    monkeypatch.setattr("ripple_agents.training.evaluation._MIN_ROUNDS", 4)
    monkeypatch.setattr("ripple_agents.training.evaluation._QUICK_ROUNDS", 4)


@pytest.fixture
def in_a_project(short_evaluations, no_figures, monkeypatch, tmp_path):
    """Runs are made in an empty folder, with brief evaluations and no figures."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
