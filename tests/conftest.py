import logging
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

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
    """For tests that draw a viewer, and do not depend on how it settles close calls."""
    monkeypatch.setattr("ripple_agents.analysis.precision._BATCHES", [12])
