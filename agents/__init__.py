"""Policies for Ripple, and the means to train and benchmark them."""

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
