"""The layers, the launchers, and how kernels are compiled and cached."""

import ast
import errno
import gc
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers import ROOT, python
from numba.core.codegen import get_host_cpu_features

from ripple_env.engine import cache, jit
from ripple_env.engine.compiler import KernelCompiler


def test_only_the_game_folder_touches_records():
    for path in [*ROOT.glob("ripple_env/**/*.py"), *ROOT.glob("agents/**/*.py")]:
        names = {getattr(node, "attr", "") for node in ast.walk(ast.parse(path.read_text()))}
        assert path.parent.name == "game" or not names & {"_record", "_records", "STATE"}, path


def test_the_folder_name_is_an_alias():
    code = (
        "from agents import load; import agents.arena.match as a, ripple_agents.arena.match as b\n"
        "import agents, ripple_agents\n"
        "assert agents is ripple_agents and a is b and load is ripple_agents.load"
    )
    assert python("-c", code).stderr == ""


@pytest.mark.slow
def test_the_rules_and_the_network_hold_under_bounds_checks():
    tests = [
        "tests/env/test_rules.py",
        "tests/env/test_game.py",
        "tests/env/test_encodings.py",
        "tests/env/test_chance.py",
        "tests/agents/networks/test_slots.py",
    ]
    result = python(
        "-m", "pytest", "-q", "-x", "-k", "not assessment", *tests, NUMBA_BOUNDSCHECK="1"
    )
    assert result.returncode == 0, result.stdout[-3000:]
    stray = "import numpy as np; from ripple_env import Game; from ripple_env.engine import entry\n"
    stray += "entry.step_game(Game()._record, 0, False, np.zeros(17, np.int8))"
    assert "IndexError" in python("-c", stray, NUMBA_BOUNDSCHECK="1").stderr


SCORE = "import ripple_env; print(ripple_env.score_grid([[2, 3, 4, 5, 6], [2, 3, 1, 1, 1]]))"


@pytest.fixture
def copy_of_package(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "ripple_env", tmp_path / "ripple_env", ignore=skipped)


@pytest.mark.slow
def test_cold_processes_share_a_cache_that_notices_a_change_to_a_callee(copy_of_package, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda _: python("-c", SCORE, cwd=tmp_path).stdout, range(2))
    assert list(outputs) == ["-2\n"] * 2
    assert "data loaded" in python("-c", SCORE, cwd=tmp_path, NUMBA_DEBUG_CACHE="1").stdout
    cards = copy_of_package / "core" / "cards.py"
    cards.write_text(
        cards.read_text().replace("(0, 1, 2, 3, 4, 5, 6, 0", "(0, 11, 2, 3, 4, 5, 6, 0")
    )
    assert python("-c", SCORE, cwd=tmp_path).stdout == "28\n"


@pytest.mark.slow
def test_it_works_with_nowhere_to_write_a_cache(copy_of_package, tmp_path):
    # Files in the place of the folders stop even root from writing there.
    for folder in (copy_of_package, *filter(Path.is_dir, copy_of_package.iterdir())):
        (folder / "__pycache__").touch()
    blocked = str(copy_of_package / "__pycache__")
    result = python("-c", SCORE, cwd=tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked)
    assert (result.stdout, result.stderr) == ("-2\n", "")
    assert not list(tmp_path.rglob("*.nbi"))


def test_compiling_leaves_numba_and_the_collector_as_they_were():
    resolve = numba.types.BaseFunction.get_call_type

    @jit.subroutine
    def double(number):
        return 2 * number

    def add(numbers):
        return double(numbers[0]) + double(1) + double(2)

    assert numba.njit(pipeline_class=KernelCompiler)(add)(np.array([100], np.int8)) == 206
    assert len(double.overloads) == 1
    assert numba.types.BaseFunction.get_call_type is resolve and gc.isenabled()


TAKE = """
import numba, numpy as np
from ripple_env.engine.lanes import LANES, load, store, take

@numba.njit
def permute(table, indices, out):
    store(out, 0, LANES, take(load(table, 0, LANES), load(indices, 0, LANES)))

rng, out = np.random.default_rng(0), np.empty(LANES, np.float32)
for table, indices in zip(rng.random((50, LANES), np.float32), rng.integers(0, LANES, (50, LANES))):
    permute(table, indices.astype(np.float32), out)
    print((out == table[indices]).all())
"""


@pytest.mark.slow
@pytest.mark.parametrize("features", ["", "+avx,+avx2"])
def test_lanes_are_permuted_alike_on_other_processors(features):
    if not set(features.split(",")) <= {"", *get_host_cpu_features().split(",")}:
        pytest.skip("this processor cannot run that code")
    result = python("-c", TAKE, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features)
    assert result.stdout == "True\n" * 50, result.stderr


def test_each_kind_of_processor_has_its_own_cache_files(monkeypatch):
    digests = {jit._source_digest.__wrapped__(ROOT)}
    for setting in ("CPU_NAME", "CPU_FEATURES"):
        monkeypatch.setattr(numba.config, setting, "other")
        digests.add(jit._source_digest.__wrapped__(ROOT))
    assert len(digests) == 3


@pytest.mark.parametrize(
    ("module", "library", "extra"),
    [
        ("ripple_env.jax", "jax", "jax"),
        ("ripple_agents.jax", "jax", "jax"),
        ("ripple_env.openspiel", "pyspiel", "openspiel"),
    ],
)
def test_without_its_extra_an_import_says_what_to_install(module, library, extra):
    result = python("-c", f"import sys; sys.modules['{library}'] = None; import {module}")
    assert f'pip install ".[{extra}]"' in result.stderr.splitlines()[-1]


def cached_kernel(folder):
    """A kernel as a new process has it."""
    namespace = {"__name__": __name__}
    exec(compile((folder / "small.py").read_text(), str(folder / "small.py"), "exec"), namespace)
    return jit.kernel(namespace["add_one"])


def test_a_damaged_full_or_read_only_cache_costs_only_a_compilation(tmp_path, monkeypatch):
    def hits():
        kernel = cached_kernel(tmp_path)
        assert kernel(1) == 2
        return kernel.stats.cache_hits.total()

    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(cache, "save_errors", [])
    (tmp_path / "small.py").write_text("def add_one(number):\n    return number + 1")
    with monkeypatch.context() as full:
        full.setattr(os, "replace", refuse)
        assert hits() == 0
        assert "No space left on device" in cache.save_errors[-1]
    assert [hits(), hits()] == [0, 1]
    for pattern in ("*.nbi", "*.nbc"):
        next(tmp_path.rglob(pattern)).write_bytes(b"")
        assert [hits(), hits()] == [0, 1]
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # which is how Numba tries a folder
    assert hits() == 1
