"""Fonts for users' names in the figures. Matplotlib's own has no Chinese, Japanese or Korean, for example."""

from functools import cache

from matplotlib.font_manager import findfont, fontManager, get_font

USUAL = "DejaVu Sans"


def families_for(text: str) -> list[str]:
    """Return the usual family of fonts, and then installed ones that have the letters which it lacks."""
    return list(dict.fromkeys([USUAL, *map(_family_with, text)]))


@cache
def _family_with(letter: str) -> str:
    if get_font(findfont(USUAL)).get_char_index(ord(letter)):
        return USUAL
    # The "Last Resort" font has a placeholder for every letter.
    fonts = (font for font in fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name)
    for font in fonts:
        try:
            if get_font(font.fname).get_char_index(ord(letter)):
                return font.name
        except (OSError, RuntimeError):  # Matplotlib's list of the fonts may be older than their removal.
            continue
    return USUAL
