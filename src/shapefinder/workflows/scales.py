"""Resolves the scale of each specimen in a dataset, before it is measured."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset
from shapefinder.core.data.scale import Scale, resolve_scale
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_truncated_list
from shapefinder.io.images.frames import get_frame_source
from shapefinder.io.scales import ScaleTable, apply_scales, describe_non_square_pixels


def resolve_dataset_scales(
    dataset: Dataset, option: Scale | ScaleTable | None = None
) -> tuple[Dataset, list[str]]:
    """Give each specimen the scale of `option`, or else its own, or else that of its image's metadata.

    One number cannot scale an image with non-square pixels, so its specimens get none.

    Returns
    -------
    dataset : Dataset
    messages : list of str
        They name the photos that are left without a scale for one of these reasons.
    """
    photos = []
    names_by_warning: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for photo in dataset.photos:
        metadata, warning = None, ""
        if photo.specimens and photo.shape != UNKNOWN_SHAPE:
            source = get_frame_source(photo)
            with suppress(ShapefinderError):  # Specimens can be written without their image file.
                metadata, warning = source.read_scale(), describe_non_square_pixels(source)
        if warning:
            names_by_warning[warning][photo.path.name] = None
        specimens = tuple(
            specimen.with_scale(
                None if warning else resolve_scale(specimen=specimen.get_scale(), metadata=metadata)
            )
            for specimen in photo.specimens
        )
        photos.append(replace(photo, specimens=specimens))
    dataset = replace(dataset, photos=tuple(photos))
    if option is not None:
        return apply_scales(dataset, option)
    return dataset, [
        f"{format_truncated_list(list(names))}: {warning}." for warning, names in names_by_warning.items()
    ]
