"""How each method is drawn. A look is chosen once for a page, and no two share a colour."""

from dataclasses import dataclass

import numpy as np

# Six of the colour-blind-safe set of Okabe and Ito, and six that lie far from those and each other.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#222222", "#d55e00"),
    *("#882255", "#999933", "#9340ff", "#888888", "#00d0d0", "#6b4200"),
)
# More colours than those cannot be told apart, so more methods share hues, and differ in shade.
# These are angles and lightnesses in Oklab, where one lightness looks the same at every hue.
_HUES = 255, 62, 148, 350, 302, 27, 200, 105, 278, 174, 326, 228
_LIGHTNESS = 0.62, 0.47, 0.75, 0.36, 0.68
_DASHES = (1, 0), (8, 3), (3, 2), (8, 3, 2, 3), (14, 4)

_TO_CONES = np.array([[1, 0.3963, 0.2158], [1, -0.1056, -0.0639], [1, -0.0895, -1.2915]])
_TO_RGB = np.array(
    [[4.0767, -3.3077, 0.231], [-1.2684, 2.6098, -0.3413], [-0.0042, -0.7034, 1.7076]]
)


@dataclass(frozen=True)
class Look:
    colour: str = COLOURS[0]
    dash: tuple[int, ...] = _DASHES[0]
    # Methods that are too many for one plot are drawn in a panel for each shade, with this title.
    panel: str = ""
    # The architecture, if the hue stands for it and the shade for the optimizer.
    family: str | None = None


def looks(methods: dict[str, tuple[str, str]]) -> dict[str, Look]:
    """`methods` has the architecture and the optimizer of each."""
    if len(methods) <= len(COLOURS):
        return dict(zip(methods, map(Look, COLOURS), strict=False))
    families, optimizers = (list(dict.fromkeys(own)) for own in zip(*methods.values(), strict=True))
    fits = len(families) <= len(_HUES) and len(optimizers) <= len(_DASHES)
    if fits and len(set(methods.values())) == len(methods):
        return {
            method: _look(families.index(family), optimizers.index(optimizer), optimizer, family)
            for method, (family, optimizer) in methods.items()
        }
    found = {}
    for index, method in enumerate(methods):
        shade, hue = divmod(index, len(_HUES))
        panel = f"methods {index - hue + 1} to {min(index - hue + len(_HUES), len(methods))}"
        found[method] = _look(hue, shade, panel)
    return found


def part_colour(index: int) -> str:
    """A colour for a layer or a tensor. It is greyer than any method's."""
    shade, hue = divmod(index, len(_HUES))
    return _colour(hue, shade, chroma=0.1)


def _look(hue: int, shade: int, panel: str, family: str | None = None) -> Look:
    return Look(_colour(hue, shade, chroma=0.17), _DASHES[shade % len(_DASHES)], panel, family)


def _colour(hue: int, shade: int, chroma: float) -> str:
    turns, level = divmod(shade, len(_LIGHTNESS))
    angle = np.radians(_HUES[hue] + 7 * turns)
    cones = _TO_CONES @ [_LIGHTNESS[level], chroma * np.cos(angle), chroma * np.sin(angle)]
    channels = (_TO_RGB @ cones**3).clip(0, 1) ** (1 / 2.2)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
