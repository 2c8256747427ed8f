"""Returns each pyplot figure once. This is loaded just before pyplot is, and patches matplotlib.

A figure is sent when it is shown, when it is closed or cleared after being saved, or at the end.
"""

import functools
import io
import logging
import os
import sys
import weakref
from typing import Any

from matplotlib import font_manager
from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.figure import Figure

import _cinderbox

# Parts of the names of fonts with Chinese, Japanese and Korean glyphs, the most complete first.
_CJK_FAMILIES = (
    *("Sans CJK SC", "Source Han Sans", "WenQuanYi", "CJK", "Droid Sans Fallback", "Noto Sans SC"),
    *("SimHei", "YaHei", "AR PL", "Nanum", "IPAGothic", "IPAexGothic", "Takao", "VL Gothic"),
)

# Figures that were saved and not yet sent, with the file's content if that can serve as the image.
_saved: "weakref.WeakKeyDictionary[Figure, bytes | None]" = weakref.WeakKeyDictionary()
_last_shown: Figure | None = None

_real_savefig = Figure.savefig
_real_clear = Figure.clear
_real_destroy = FigureManagerBase.destroy


def _render(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    _real_savefig(figure, buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def send(figure: Figure) -> None:
    png = _saved.pop(figure, None)
    try:
        _cinderbox.send_image(png if png and not figure.stale else _render(figure))
    except Exception as error:
        reason = f"it cannot be drawn: {type(error).__name__}: {error}"
        _cinderbox.send(_cinderbox.FRAME_FIGURE_LOST, reason[:500].encode(errors="replace"))


def close(figure: Figure) -> None:
    Gcf.destroy_fig(figure)


def send_all() -> None:
    global _last_shown
    for _, manager in sorted(Gcf.figs.items()):
        figure = manager.canvas.figure
        if figure.axes or figure.artists or figure.texts or figure.images or figure.subfigs:
            send(figure)
    Gcf.destroy_all()
    _last_shown = None


def _read_png(target: object) -> bytes | None:
    if not isinstance(target, str | os.PathLike) or not os.path.isfile(target):
        return None
    with open(target, "rb") as file:
        head = file.read(8)
        fits = os.path.getsize(target) <= _cinderbox.FRAME_MAX_PNG
        return head + file.read() if fits and head == b"\x89PNG\r\n\x1a\n" else None


@functools.wraps(_real_savefig)
def _savefig(self: Figure, fname: Any, *args: Any, **options: Any) -> None:
    # plt.savefig() after plt.show() finds a new, empty figure. Without a screen, plain Python
    # would still have had the one that was shown.
    if _last_shown and not self.axes and not self.texts and not self.images:
        return _real_savefig(_last_shown, fname, *args, **options)
    _real_savefig(self, fname, *args, **options)
    if self.canvas.manager in Gcf.figs.values():
        _saved[self] = _read_png(fname)
        self.stale = False
    return None


@functools.wraps(_real_clear)
def _clear(self: Figure, *args: Any, **options: Any) -> None:
    if self in _saved:
        send(self)
    _real_clear(self, *args, **options)


def _destroy(self: FigureManagerBase) -> None:
    if self.canvas.figure in _saved:
        send(self.canvas.figure)
    _real_destroy(self)


def _show(self: FigureManagerBase) -> None:
    """As if its window had been opened and closed."""
    global _last_shown
    if self in Gcf.figs.values():
        _last_shown = self.canvas.figure
        send(_last_shown)
        close(_last_shown)


@functools.cache
def _fallback_fonts() -> list[Any]:
    manager = font_manager.fontManager
    names = {font.name for font in manager.ttflist}
    found = [name for part in _CJK_FAMILIES for name in sorted(names) if part in name]
    return [manager.findfont(font_manager.FontProperties(family=[name])) for name in found[:1]]


def _add_font_fallback() -> None:
    """Programs ask for fonts that the host lacks, such as SimHei: draw with what it has."""
    real_find = getattr(font_manager.FontManager, "_find_fonts_by_props", None)
    if real_find is None:
        return

    def find(self: Any, *args: Any, **options: Any) -> Any:
        fonts = real_find(self, *args, **options)
        wants_type1 = options.get("fontext") == "afm"
        return fonts if wants_type1 else [*fonts, *(f for f in _fallback_fonts() if f not in fonts)]

    font_manager.FontManager._find_fonts_by_props = find  # type: ignore[attr-defined]
    logging.getLogger("matplotlib.font_manager").addFilter(
        lambda record: not str(record.msg).startswith("findfont:")
    )


def prepare_template() -> None:
    """Loads the back end, and closes the font files, whose offsets all forks would share."""
    pyplot = sys.modules["matplotlib.pyplot"]
    pyplot.close(pyplot.figure())
    font_manager._get_font.cache_clear()  # type: ignore[attr-defined]


Figure.savefig = _savefig  # type: ignore[method-assign]
Figure.clear = _clear  # type: ignore[method-assign]
FigureManagerBase.destroy = _destroy  # type: ignore[method-assign]
FigureManagerBase.show = _show  # type: ignore[method-assign]
_add_font_fallback()
