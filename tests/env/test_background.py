"""The helper process that compiles kernels beside the one that needs them."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import uuid

import psutil
import pytest
from helpers import wait_for

from ripple_env.engine import background

MODULE = """
import os, time
from pathlib import Path
from ripple_env.engine.jit import kernel

@kernel
def first(number):
    return number + 1

@kernel
def second(number):
    return number + 2

def warm_up():
    print("noise")
    second(0)

def crash():
    os._exit(1)

def hang():
    Path(__file__).with_name("hanging").touch()
    time.sleep(600)
"""


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """A new module with two kernels and an empty cache, on a machine with two cores."""
    name = f"kernels_{uuid.uuid4().hex}"
    (tmp_path / f"{name}.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    monkeypatch.delenv(background.NO_HELPER_VARIABLE, raising=False)
    background._stop_helpers()
    background._helpers.clear()
    background._expected.clear()
    yield importlib.import_module(name)
    background._stop_helpers()
    del sys.modules[name]


def was_compiled_elsewhere(kernels, warm_up):
    background.expect_kernels(warm_up, kernels.second)
    assert not background._helpers  # none starts until something has to be compiled
    assert (kernels.first(1), kernels.second(1)) == (2, 3)
    return kernels.second.stats.cache_hits.total() == 1


def test_a_helper_compiles_what_is_expected_and_is_then_reaped(kernels):
    assert was_compiled_elsewhere(kernels, kernels.warm_up)
    (helper,) = background._helpers
    wait_for(lambda: not psutil.pid_exists(helper._process.pid))


def test_no_helper_starts_for_a_cached_kernel_or_for_the_one_that_is_needed_now(kernels):
    background.expect_kernels(kernels.warm_up, kernels.second)
    kernels.second(1)
    background.expect_kernels(kernels.warm_up, kernels.second)
    kernels.first(1)
    assert not background._helpers


@pytest.mark.parametrize(
    "obstacle", ["one core", "a worker", "the variable", "no python", "frozen", "no cache"]
)
def test_without_a_helper_a_kernel_is_compiled_here(kernels, obstacle, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    {
        "one core": lambda: monkeypatch.setattr("joblib.cpu_count", lambda: 1),
        "a worker": lambda: monkeypatch.setattr(multiprocessing, "parent_process", object),
        "the variable": lambda: monkeypatch.setenv(background.NO_HELPER_VARIABLE, "1"),
        "no python": lambda: monkeypatch.setattr(sys, "executable", "/no/such/python"),
        "frozen": lambda: monkeypatch.setattr(sys, "frozen", True, raising=False),
        "no cache": lambda: monkeypatch.setattr("tempfile.TemporaryFile", refuse),
    }[obstacle]()
    assert not was_compiled_elsewhere(kernels, kernels.warm_up)
    assert not background._helpers


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_what_a_helper_fails_to_deliver_is_compiled_here(kernels, fault, monkeypatch):
    if fault == "hang":
        monkeypatch.setattr(background, "_MAX_WAIT_SECONDS", 0.1)
    assert not was_compiled_elsewhere(kernels, getattr(kernels, fault))
    (helper,) = background._helpers
    wait_for(lambda: not psutil.pid_exists(helper._process.pid))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_helper_ends_with_its_parent_and_does_not_hold_up_a_fork(kernels, ending, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import joblib, os, sys
import {kernels.__name__} as kernels
from ripple_env.engine import background

joblib.cpu_count = lambda: 2
background._MAX_WAIT_SECONDS = None
background.expect_kernels(kernels.hang, kernels.second)
kernels.first(1)
if os.fork() == 0:
    os._exit(kernels.second(1))
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
input()
""")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as script:
        assert script.stdout.readline() == "3\n"
        wait_for((tmp_path / "hanging").exists)
        (helper,) = psutil.Process(script.pid).children()
        if ending == "kill":
            script.kill()
        else:
            script.communicate("\n")
            assert not helper.is_running()
    wait_for(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE)
