"""The sample as files: annotated photos to train on, and new ones to search."""

from io import BytesIO
from pathlib import Path

from PIL import Image

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.annotations import write_annotations
from shapefinder.io.atomic import write_bytes
from shapefinder.sample.fish import FISH_SCHEME, draw_fish_image

ANNOTATED_DIRECTORY, NEW_DIRECTORY = "annotated", "new"
_ANNOTATED_SEEDS, _NEW_SEEDS = (1, 2, 3, 4, 5), (0, 6, 7)


def write_sample(directory: Path) -> Dataset:
    """Write `annotated/fish.json`, its photos, and further photos in `new`, all under `directory`.

    Returns
    -------
    Dataset
        The annotations.
    """
    photos = []
    for seed in _ANNOTATED_SEEDS:
        image, specimens = draw_fish_image(seed)
        path = _write_png(image, directory / ANNOTATED_DIRECTORY / f"fish-{seed}.png")
        photos.append(Photo(path, (image.shape[0], image.shape[1]), specimens))
    for number, seed in enumerate(_NEW_SEEDS, 1):
        _write_png(draw_fish_image(seed)[0], directory / NEW_DIRECTORY / f"pond-{number}.png")
    dataset = Dataset(tuple(photos), FISH_SCHEME)
    write_annotations(dataset, directory / ANNOTATED_DIRECTORY / "fish.json")
    return dataset


def _write_png(image: Array, path: Path) -> Path:
    content = BytesIO()
    Image.fromarray(image).save(content, "PNG", compress_level=1)
    write_bytes(path, content.getvalue())
    return path.absolute()
