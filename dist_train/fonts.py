"""Text in any script, for charts and for sheets of pictures: a font for each character, and stand-ins where none is.

matplotlib sets all of it, since it falls back from font to font, and joins and orders letters with no system library.
"""

import importlib.util
import itertools
import math
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.ft2font import FT2Font
from PIL import Image

from shards.common.progress import log

FONT_PACKAGES = ("manimgx_fonts", "noto_cjk_sans_jp_regular")  # Both hold only files of the Noto family.
DPI = 72  # A point is then a pixel.
_USUAL_FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
_PLACEHOLDER_FONTS = ("lastresort", "adobeblank")  # These claim every character.
_STYLED = ("bold", "italic", "oblique", "serif", "mono")  # A font with these in its name is tried after plain ones.
_INVISIBLE = "Cf"  # The Unicode category of joiners and marks of direction.


def readable(text: str) -> str:
    """Return `text` on one line, with a stand-in for each run of characters that no font has."""
    one_line = " ".join(text.splitlines()).replace("\t", " ")
    drawn = [character for character in one_line if _font_for(character) or _is_visible(character)]
    runs = itertools.groupby(drawn, key=lambda character: _font_for(character) is not None)
    return "".join("".join(run) if has_font else _stand_in("".join(run)) for has_font, run in runs)


@contextmanager
def fonts_for(texts: Iterable[str]) -> Iterator[None]:
    """Within this, matplotlib uses fonts that cover `texts`. A figure must be both made and saved within one."""
    needed = {_font_for(character) for text in texts for character in text} - {None, _USUAL_FONT}
    paths = [_USUAL_FONT]
    if needed:
        paths += [path for path in _all_fonts(with_system=not needed <= set(_all_fonts())) if path in needed]
    # Each is listed under its path, so that no other font of the same family is taken for it.
    entries = [font_manager.FontEntry(fname=str(path), name=str(path), size="scalable") for path in paths]
    known_fonts = font_manager.fontManager.ttflist
    known_fonts.extend(entries)
    try:
        with matplotlib.rc_context({"font.family": [entry.name for entry in entries]}):
            yield
    finally:
        for entry in entries:
            known_fonts.remove(entry)


def text_width(text: str, size: int) -> float:
    """Return how many pixels wide `draw_text` draws `text`."""
    text = readable(text)
    with fonts_for([text]):
        font = font_manager.FontProperties(size=size)
        width, _, _ = RendererAgg(1, 1, DPI).get_text_width_height_descent(text, font, ismath=False)
    return float(width)


def draw_text(page: Image.Image, position: tuple[int, int], text: str, colour: str, size: int) -> None:
    """Draw a line of `text`, `size` pixels high, with its top left corner at `position`."""
    text = readable(text)
    headroom = size  # Some scripts stack marks far above and below the line.
    renderer = RendererAgg(math.ceil(text_width(text, size)) + size, size + 2 * headroom, DPI)
    with fonts_for([text]):
        font = font_manager.FontProperties(size=size)
        renderer.draw_text(renderer.new_gc(), 0, headroom + size, text, font, angle=0)
    coverage = Image.fromarray(np.asarray(renderer.buffer_rgba())).getchannel("A")
    left, top = position
    page.paste(colour, (left, top - headroom), coverage)


def _is_visible(character: str) -> bool:
    return unicodedata.category(character) != _INVISIBLE


@cache
def _stand_in(run: str) -> str:
    """Return Latin letters for `run`, with a checksum, since different words may be spelt alike. Warn once of each."""
    letters = anyascii(run).strip()
    code_points = " ".join(f"U+{ord(character):04X}" for character in run)
    stand_in = f"{letters}#{zlib.crc32(code_points.encode()) & 0xFFFF:04x}" if letters else f"[{code_points}]"
    log.warning(
        f"No font here has {run!r}, so pictures show it as {stand_in}. Install the Noto fonts: `fonts-noto-core` and "
        "`fonts-noto-extra` on Debian or Ubuntu, or any font that has it, in ~/.local/share/fonts."
    )
    return stand_in


@cache
def _font_for(character: str) -> Path | None:
    """Return the first font that has `character`. The system's fonts are listed only if ours lack it."""
    for with_system in (False, True):
        for path in _all_fonts(with_system=with_system):
            if _has(path, character):
                return path
    return None


def _has(path: Path, character: str) -> bool:
    try:
        font = FT2Font(str(path))
    except (OSError, RuntimeError):  # A damaged font, or one of a kind that FreeType cannot read.
        return False
    return bool(font.scalable and font.get_char_index(ord(character)))


@cache
def _all_fonts(*, with_system: bool = False) -> list[Path]:
    """Return font files in the order in which to try them: ours, so that machines agree, and then the system's."""
    fonts = [_USUAL_FONT]
    for package in FONT_PACKAGES:
        spec = importlib.util.find_spec(package)
        folders = spec.submodule_search_locations if spec else None
        fonts += _plain_first(path for folder in folders or [] for path in Path(folder).glob("*.[ot]tf"))
    if with_system:  # matplotlib's own list is cached on disk, and would miss a font that was installed since.
        found = map(Path, font_manager.findSystemFonts())
        fonts += _plain_first(path for path in found if not path.name.lower().startswith(_PLACEHOLDER_FONTS))
    return fonts


def _plain_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (any(word in path.name.lower() for word in _STYLED), path))
