"""Matplotlib figures that look the same whatever the user's own settings are."""

import contextlib
import functools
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

_BACKEND_VARIABLE = "MPLBACKEND"
_TRUETYPE = 42  # the kind of font that publishers ask for in a PDF
_DRAWING = threading.Lock()  # Matplotlib's settings are global


@contextlib.contextmanager
def hide_jupyter_backend() -> Iterator[None]:
    """Hide the backend that Jupyter passes on. If it is not installed, Matplotlib cannot load."""
    backend = os.environ.pop(_BACKEND_VARIABLE, None)
    try:
        yield
    finally:
        if backend:
            os.environ[_BACKEND_VARIABLE] = backend


def render_figure(
    draw: Callable[["Figure"], None], size: tuple[float, float], file_format: str
) -> bytes:
    """Call `draw` on a new figure of `size` inches, and return the bytes of its file."""
    return _to_bytes(make_figure(draw, size), file_format)


def make_figure(draw: Callable[["Figure"], None], size: tuple[float, float]) -> "Figure":
    """Call `draw` on a new figure of `size` inches, and return the figure."""
    with _own_style():
        from matplotlib.figure import Figure

        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
    # Without this, a notebook shows a figure only after pyplot has been used.
    figure._repr_png_ = functools.partial(_to_bytes, figure, "png")  # type: ignore[attr-defined]
    return figure


def _to_bytes(figure: "Figure", file_format: str) -> bytes:
    file = io.BytesIO()
    with _own_style():
        figure.savefig(file, format=file_format, dpi=130)
    return file.getvalue()


@contextlib.contextmanager
def _own_style() -> Iterator[None]:
    """Use Matplotlib's default style, in which users' names are text and never TeX."""
    with _DRAWING, warnings.catch_warnings():
        _import_matplotlib()
        from matplotlib import style

        warnings.filterwarnings("ignore", "Glyph .* missing")  # for a name in another script
        with style.context(["default", {"pdf.fonttype": _TRUETYPE, "text.parse_math": False}]):
            yield


def label_steps(axes: "Axes", label: str) -> None:
    """Label the x-axis as steps, from 0, with ticks such as 500, 20k and 2M."""
    from matplotlib.ticker import EngFormatter

    axes.set_xlim(left=0)
    axes.set_xlabel(label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _import_matplotlib() -> None:
    """Import Matplotlib even if the user's backend is missing, and keep it if it works."""
    if "matplotlib" not in sys.modules:
        with hide_jupyter_backend():
            import matplotlib
        backend = os.getenv(_BACKEND_VARIABLE)
        if backend:  # the user's own plots may still want it
            with contextlib.suppress(ValueError):
                matplotlib.rcParams["backend"] = backend
