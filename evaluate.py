"""Runs `ripple-evaluate`. See `python evaluate.py --help`."""

import importlib.util
import sys

if __name__ == "__main__":
    if importlib.util.find_spec("ripple_agents") is None:
        sys.exit("Ripple is not installed: run `pip install -e .` here, or `make install`")
    from ripple_agents.cli.evaluate import main

    sys.exit(main())
