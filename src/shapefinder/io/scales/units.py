"""Units in which a scale may be written, such as mm, px/mm and dpi."""

import re
from dataclasses import dataclass

from shapefinder.core.data.scale import Scale
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.data.units import PIXEL_UNITS, convert_scale, normalize_unit
from shapefinder.core.runtime.text import normalize_name

PIXEL_TOKEN = "px"

_MILLIMETRES_PER_INCH = 25.4
_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_PIXEL_WORDS = (*PIXEL_UNITS, "pix", "dots")
_GENERIC_UNITS = ("unit", "units")
_RATIO = re.compile(r"(?:([\d.]+) )?([^\W\d]+) (?:per )?(?:([\d.]+) )?([^\W\d]+)")


@dataclass(frozen=True)
class ScaleUnit:
    """The meaning of a number that states a scale.

    Attributes
    ----------
    unit : str
        The unit of length; empty if none is named.
    is_inverse : bool
        The number counts pixels for a length, and not length for a pixel.
    factor : float
        The pixel size in `unit` that the number 1 stands for.
    is_ratio : bool
        The text names both pixels and a length, so the direction is certain.
    """

    unit: str = ""
    is_inverse: bool = False
    factor: float = 1.0
    is_ratio: bool = False

    def to_scale(self, value: float) -> Scale:
        """Return the scale that the positive number `value` states."""
        return Scale(self.factor / value if self.is_inverse else self.factor * value, self.unit)


DPI = ScaleUnit("mm", is_inverse=True, factor=_MILLIMETRES_PER_INCH, is_ratio=True)

_ABBREVIATIONS = {
    "dpi": DPI,
    "ppi": DPI,
    "ppmm": ScaleUnit("mm", is_inverse=True, is_ratio=True),
    "ppcm": ScaleUnit("cm", is_inverse=True, is_ratio=True),
    "dpcm": ScaleUnit("cm", is_inverse=True, is_ratio=True),
    "mpp": ScaleUnit("um", is_ratio=True),
}


def tokenize(text: str) -> list[str]:
    """Split a column title or a unit into lower-case words and numbers, with one spelling for each unit."""
    words = _TOKEN.findall(normalize_name(_CAMEL_CASE_BOUNDARY.sub(" ", text)).replace("/", " per "))
    # "in" is the inch only at the end or before "per"; elsewhere it is the preposition.
    words = [
        word
        for word, following in zip(words, [*words[1:], "per"], strict=False)
        if word != "in" or following == "per"
    ]
    return [PIXEL_TOKEN if word in _PIXEL_WORDS else normalize_unit(word) for word in words]


def is_length_unit(token: str) -> bool:
    """Return whether `token` is a unit that converts to millimetres."""
    return convert_scale(Specimen(scale=1.0, unit=token), "mm") is not None


def parse_scale_unit(tokens: list[str]) -> ScaleUnit | None:
    """Interpret the result of `tokenize`.

    Returns
    -------
    ScaleUnit or None
        None unless the tokens are empty, a unit of length, a ratio of pixels and length such as
        "px per 10 mm", or an abbreviation such as "dpi".
    """
    text = " ".join(tokens)
    if text in ("", "na", *_GENERIC_UNITS):
        return ScaleUnit()
    if is_length_unit(text):
        return ScaleUnit(text)
    if match := _RATIO.fullmatch(text):
        numerator_count, numerator, denominator_count, denominator = match.groups()
        counts = float(numerator_count or 1), float(denominator_count or 1)
        is_inverse = numerator == PIXEL_TOKEN
        unit, other = (denominator, numerator) if is_inverse else (numerator, denominator)
        pixel_count, length = counts if is_inverse else counts[::-1]
        if other == PIXEL_TOKEN and all(counts) and (is_length_unit(unit) or unit in _GENERIC_UNITS):
            return ScaleUnit("" if unit in _GENERIC_UNITS else unit, is_inverse, length / pixel_count, True)
    return _ABBREVIATIONS.get(text)
