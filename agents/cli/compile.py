"""Compile all of Ripple's kernels for this processor, so that no later run has to wait for them."""

import argparse
import sys
from collections.abc import Sequence

from .common import print_line, run_command
from .parser import Parser


def _compile(options: argparse.Namespace) -> int:
    from ripple_env.core.text import escape_unprintable

    from ..precompile import compile_everything

    folder = compile_everything()
    print_line(
        f"Every kernel is compiled and cached. The engine's are in {escape_unprintable(folder)}"
    )
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(__doc__)
    parser.epilog = "The variable NUMBA_CACHE_DIR chooses the folder."
    return run_command(parser, arguments, _compile)


if __name__ == "__main__":
    sys.exit(main())
