"""The attributes of an open project: those that can define groups, and a preview of new sources."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_truncated_list
from shapefinder.io.attributes.name_parts import NamePart, build_name_pattern, list_name_parts
from shapefinder.io.attributes.name_pattern import match_name_pattern
from shapefinder.io.formats.tps import SERIAL_ATTRIBUTE
from shapefinder.project.attributes import AttributeSources, apply_attribute_sources
from shapefinder.project.dataset import build_dataset, check_analysis_size
from shapefinder.project.store import Project

_MIN_MEAN_GROUP_SIZE = 3
_MAX_SUGGESTED_LEVEL_COUNT = 20


@dataclass(frozen=True)
class GroupVariables:
    """The `names` of the variables with several values, and the `suggested` ones, which look like groups."""

    names: tuple[str, ...] = ()
    suggested: tuple[str, ...] = ()


@dataclass(frozen=True)
class PartPreview:
    """A `part` of an example path, the `summary` of its values, and its `field_name` in a pattern, if any."""

    part: NamePart
    summary: str
    field_name: str


@dataclass(frozen=True)
class AttributePreview:
    """The attributes that sources would give.

    Attributes
    ----------
    sources : AttributeSources
    columns : tuple of str
        The attribute names.
    rows : tuple of (str, Mapping)
        Each specimen's photo label and attributes.
    notes : tuple of str
        Lines that report unmatched and duplicate keys.
    """

    sources: AttributeSources
    columns: tuple[str, ...]
    rows: tuple[tuple[str, Mapping[str, str]], ...]
    notes: tuple[str, ...]


def list_group_variables(project: Project, frames: Sequence[FrameSource], min_score: float) -> GroupVariables:
    """Return the variables by which the specimens of `analyse_project` can be grouped."""
    from shapefinder.analysis.statistics import variables

    check_analysis_size(project, frames)
    specimens = [specimen for _, specimen in build_dataset(project, frames, min_score=min_score).specimens()]
    names, suggested = [], []
    for name in variables.list_variable_names(specimens):
        values = variables.get_variable_values(name, specimens)
        level_count = len(set(filter(None, values)))
        if level_count < 2 or name == SERIAL_ATTRIBUTE:
            continue
        names.append(name)
        max_level_count = min(len(values) / _MIN_MEAN_GROUP_SIZE, _MAX_SUGGESTED_LEVEL_COUNT)
        if name not in (variables.ORIGIN, variables.CATEGORY) and level_count <= max_level_count:
            suggested.append(name)
    return GroupVariables(tuple(names), tuple(suggested))


def build_preview_dataset(project: Project, frames: Sequence[FrameSource], min_score: float) -> Dataset:
    """Return the specimens without attributes, and a placeholder specimen in each frame that has none yet."""
    check_analysis_size(project, frames)
    dataset = build_dataset(project, frames, min_score=min_score, attribute_sources=AttributeSources())

    def remove_attributes(specimen: Specimen) -> Specimen:
        # A table's id column may hold the serial numbers.
        kept = {name: value for name, value in specimen.attributes.items() if name == SERIAL_ATTRIBUTE}
        return replace(specimen, attributes=kept)

    photos = {
        photo.source: photo for photo in dataset.map_specimens(remove_attributes).photos if photo.specimens
    }
    return Dataset(
        tuple(
            photos.get(frame)
            or Photo(frame.path or Path(frame.label), UNKNOWN_SHAPE, (Specimen(),), frame.frame)
            for frame in frames
        ),
        dataset.scheme,
    )


def preview_name_parts(example: Path, paths: Sequence[Path], pattern: str) -> list[PartPreview]:
    """Return the parts of the relative path `example` whose values vary among `paths`.

    A part has a `field_name` if a field of `pattern` captures the same values from the paths that it matches.
    """
    rows = match_name_pattern(pattern, paths).values if pattern else ()
    matched_rows = {index: row for index, row in enumerate(rows) if row}
    field_names = {
        _get_column(list(matched_rows.values()), name): name for name in next(iter(matched_rows.values()), ())
    }
    previews = []
    for part in list_name_parts(example):
        part_pattern = build_name_pattern(example, {part: part.kind}, paths)
        values = _get_column(match_name_pattern(part_pattern, paths).values, part.kind)
        if len(set(values)) > 1:
            field_name = field_names.pop(tuple(values[index] for index in matched_rows), "")
            previews.append(PartPreview(part, _summarise_values(values), field_name))
    return previews


def preview_attributes(dataset: Dataset, sources: AttributeSources) -> AttributePreview:
    """Apply `sources` to the result of `build_preview_dataset`.

    Raises
    ------
    ShapefinderError
        If the name pattern has a syntax error, or a field has the name of a size variable.
    """
    from shapefinder.analysis.statistics.variables import SIZE_VARIABLES

    fields = match_name_pattern(sources.name_pattern, []).fields if sources.name_pattern else ()
    if reserved := [name for name in fields if name in SIZE_VARIABLES]:
        raise ShapefinderError(f"the attribute name {reserved[0]!r} is reserved for the measured size")
    columns = dict.fromkeys([*fields, *(sources.table.columns if sources.table else ())])
    dataset, notes = apply_attribute_sources(dataset, sources)
    rows = tuple((photo.label, specimen.attributes) for photo, specimen in dataset.specimens())
    return AttributePreview(sources, tuple(columns), rows, tuple(notes))


def _summarise_values(values: Sequence[str]) -> str:
    """Return the most frequent values with their counts, as in "f (30), m (28), no value (2)"."""
    counts = Counter(values).most_common()
    return format_truncated_list([f"{value or 'no value'} ({count})" for value, count in counts])


def _get_column(rows: Sequence[Mapping[str, str] | None], name: str) -> tuple[str, ...]:
    return tuple(row[name] if row else "" for row in rows)
