"""Policies for Ripple, and the tools to train and benchmark them. It installs as `ripple_agents`.

`__init__.pyi` lists the public names. The main entry points are `load` (in `policies/`), `train`
and `RipplePPO` (in `training/`), `evaluate` (in `arena/`) and `run_study` (in `study/`).
"""

import importlib
import importlib.util

import lazy_loader

# The names of `__init__.pyi` load on first use, so that `--help` answers at once, and only training
# imports torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if __name__ == "agents":  # imported from a checkout, by the folder's name
    if importlib.util.find_spec("ripple_agents") is None:
        raise ImportError("Ripple is not installed: run `pip install -e .` in the checkout")
    importlib.import_module("ripple_agents._alias").install(__name__)
