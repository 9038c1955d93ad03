"""The sources of a project's attributes. They are applied on reading, so they cover later detections too."""

from dataclasses import dataclass

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.attributes.assignment import assign_attributes
from shapefinder.io.attributes.table import AttributeTable


@dataclass(frozen=True)
class AttributeSources:
    """Where the attributes of a project's specimens come from.

    Attributes
    ----------
    name_pattern : str
        A pattern for `match_name_pattern`; empty for none.
    table : AttributeTable or None
        The table's rows as they were read. The project does not depend on its file.
    """

    name_pattern: str = ""
    table: AttributeTable | None = None


def apply_attribute_sources(dataset: Dataset, sources: AttributeSources) -> tuple[Dataset, list[str]]:
    """Return `dataset` with the attributes of `sources`, and notes on unmatched and duplicate keys.

    A source that matches no specimen gives a note and no error, since it may describe other photos.
    """
    notes: list[str] = []
    if not dataset.specimen_count:
        return dataset, notes
    for table, name_pattern in ((None, sources.name_pattern), (sources.table, "")):
        try:
            dataset, source_notes = assign_attributes(dataset, table, name_pattern)
        except ShapefinderError as error:
            source_notes = [str(error)]
        notes += source_notes
    return dataset, notes
