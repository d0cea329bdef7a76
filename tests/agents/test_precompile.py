"""Compiling ahead of time."""

import json
import re

import pytest
from helpers import ROOT, python

from ripple_agents import RipplePPO, precompile
from ripple_agents.cli.compile import main
from ripple_agents.training import warm_up
from ripple_env.engine import background, cache

COMPILE_AND_LIST_KERNELS = """
import gc, json
from ripple_agents.cli.compile import main
from ripple_env.engine.cache import KernelCache

main([])
kernels = [each for each in gc.get_objects() if type(each).__name__ == "CPUDispatcher"]
print(json.dumps({
    f"{kernel.__module__}.{kernel.__name__}": len(kernel.signatures)
    for kernel in kernels
    if isinstance(kernel._cache, KernelCache)
}))
"""


@pytest.mark.slow
def test_the_command_compiles_every_kernel_and_writes_nothing_here(tmp_path):
    result = python("-c", COMPILE_AND_LIST_KERNELS, cwd=tmp_path)
    message, listing = result.stdout.splitlines()
    signatures = json.loads(listing)
    assert "Every kernel is compiled" in message and not list(tmp_path.iterdir())
    del signatures["ripple_agents.luck.events.describe_all"]  # only for fitting a new luck network
    assert set(signatures.values()) == {1}, signatures
    sources = [*ROOT.glob("ripple_env/**/*.py"), *ROOT.glob("agents/**/*.py")]
    declared = sum(
        len(re.findall(r"(?m)^@kernel|= kernel\(", path.read_text())) for path in sources
    )
    assert len(signatures) + 1 == declared


def test_the_command_says_if_it_could_cache_nothing(monkeypatch, capsys):
    monkeypatch.setattr(cache, "save_errors", ["no folder can be written"])
    monkeypatch.setattr(precompile, "_use_games", lambda: None)
    assert main([]) == 2
    assert "no folder can be written. Set NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_the_warm_ups_compile_the_very_kernels_that_training_calls(monkeypatch):
    expected = {}
    monkeypatch.setattr(
        background, "expect_kernels", lambda call, *kernels: expected.update({call: kernels})
    )
    warm_up.expect_training_kernels()
    RipplePPO(games=4, rollout=32, width=2).learn(1)
    for call, kernels in expected.items():
        used = [list(kernel.signatures) for kernel in kernels]
        call()
        assert all(used) and [kernel.signatures for kernel in kernels] == used
