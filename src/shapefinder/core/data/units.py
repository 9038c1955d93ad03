"""Units of length, and conversion of specimens' scales to a common unit."""

import re
from collections.abc import Sequence

from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.text import normalize_name

PIXEL_UNITS = ("px", "pixel", "pixels")

_RATIO = re.compile(r"\(?(\w+?)(?:[ _]?/[ _]?|[ _]per[ _])(\w+)\)?")
_MILLIMETRES = {"nm": 1e-6, "um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
_PREFIXES = {"nano": "n", "micro": "u", "milli": "m", "centi": "c", "": ""}
_SPELLINGS = {
    **{
        f"{word}{metre}": f"{letter}m"
        for word, letter in _PREFIXES.items()
        for metre in ("meter", "meters", "metre", "metres")
    },
    **dict.fromkeys(("\N{GREEK SMALL LETTER MU}m", "micron", "microns"), "um"),
    **dict.fromkeys(("inch", "inches"), "in"),
}


def normalize_unit(text: str) -> str:
    """Return the canonical spelling of a unit, such as 'um' for 'Microns'."""
    name = normalize_name(text).strip(" .")
    return _SPELLINGS.get(name, name)


def parse_unit_ratio(text: str) -> tuple[str, bool] | None:
    """Parse 'mm/px' or 'pixels per mm' into the unit, and whether the ratio counts pixels per unit."""
    match = _RATIO.fullmatch(text.lower())
    if not match or (match[1] in PIXEL_UNITS) == (match[2] in PIXEL_UNITS):
        return None
    return (match[2], True) if match[1] in PIXEL_UNITS else (match[1], False)


def convert_scale(specimen: Specimen, unit: str) -> float | None:
    """Return the specimen's scale in `unit`; None if it has none, or its unit cannot be converted."""
    source_unit = normalize_unit(specimen.unit)
    if specimen.scale is None or source_unit == unit:
        return specimen.scale
    if source_unit in _MILLIMETRES and unit in _MILLIMETRES:
        return specimen.scale * _MILLIMETRES[source_unit] / _MILLIMETRES[unit]
    return None


def get_first_unit(specimens: Sequence[Specimen]) -> str:
    """Return the unit of the first specimen that has a scale."""
    return next((normalize_unit(specimen.unit) for specimen in specimens if specimen.scale is not None), "")


def convert_to_common_unit(specimens: Sequence[Specimen]) -> tuple[list[float] | None, list[str]]:
    """Convert all scales to the unit of `get_first_unit`.

    Returns
    -------
    scales : list of float or None
        One for each specimen; None unless every specimen has a scale that can be converted.
    notes : list of str
        A message if only some have.
    """
    unit = get_first_unit(specimens)
    scales = [scale for specimen in specimens if (scale := convert_scale(specimen, unit)) is not None]
    if not scales:
        return None, []
    if len(scales) == len(specimens):
        return scales, []
    counts = f"{len(specimens) - len(scales)} of {len(specimens)} specimens"
    return None, [f"{counts} have no scale, or one in another unit, so all are written in pixels."]
