"""Matplotlib figures that look the same whatever the user's own settings are."""

import contextlib
import io
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BACKEND_VARIABLE = "MPLBACKEND"
_TRUETYPE = 42  # the kind of font that publishers ask for in a PDF
_DRAWING = threading.Lock()  # Matplotlib's settings are global


@contextlib.contextmanager
def without_backend() -> Iterator[None]:
    """Hide the backend that Jupyter passes on. If it is not installed, Matplotlib cannot load."""
    backend = os.environ.pop(BACKEND_VARIABLE, None)
    try:
        yield
    finally:
        if backend:
            os.environ[BACKEND_VARIABLE] = backend


def picture(draw: Callable[["Figure"], None], size: tuple[float, float], form: str) -> bytes:
    """The file, in the format `form`, of what `draw` puts on a figure of `size` inches."""
    with _DRAWING, warnings.catch_warnings():
        _import_matplotlib()
        from matplotlib import style
        from matplotlib.figure import Figure

        warnings.filterwarnings("ignore", "Glyph .* missing")  # for a name in another script
        # Users' names are text, and never TeX.
        with style.context(["default", {"pdf.fonttype": _TRUETYPE, "text.parse_math": False}]):
            figure, file = Figure(figsize=size, layout="constrained"), io.BytesIO()
            draw(figure)
            figure.savefig(file, format=form, dpi=130)
    return file.getvalue()


def label_steps(axes: "Axes", label: str) -> None:
    """Make the x-axis one of steps, from 0, with ticks such as 500, 20k and 2M."""
    from matplotlib.ticker import EngFormatter

    axes.set_xlim(left=0)
    axes.set_xlabel(label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _import_matplotlib() -> None:
    if "matplotlib" not in sys.modules:
        with without_backend():
            import matplotlib
        if backend := os.getenv(BACKEND_VARIABLE):  # the user's own plots may still want it
            with contextlib.suppress(ValueError):
                matplotlib.rcParams["backend"] = backend
