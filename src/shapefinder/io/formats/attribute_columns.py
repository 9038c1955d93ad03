"""Column titles for `Specimen.attributes` in exported tables."""

from collections.abc import Callable, Iterable

_PREFIX = "attribute_"


def make_attribute_titles(names: Iterable[str], is_reserved: Callable[[str], bool]) -> dict[str, str]:
    """Return a column title for each attribute name, with a prefix if `is_reserved(name)` is true."""
    return {name: _PREFIX + name if is_reserved(name) or name.startswith(_PREFIX) else name for name in names}


def read_attributes(cells: dict[str, str], is_reserved: Callable[[str], bool]) -> dict[str, str]:
    """Return the attributes among a row's `cells`, which are keyed by title. An empty cell is absent."""
    return {
        title.removeprefix(_PREFIX): cell
        for title, cell in cells.items()
        if title and cell and (title.startswith(_PREFIX) or not is_reserved(title))
    }
