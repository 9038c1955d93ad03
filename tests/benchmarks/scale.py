"""Time and peak memory of the command line on small and large inputs made from the synthetic sample.

    python tests/benchmarks/scale.py [slide] [stack] [directory] [training] [annotations] [--shrink N]

The large inputs take 2 GB of temporary disk space.
"""

import csv
import os
import tempfile
from dataclasses import replace
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np
import tifffile
from console import create_parser, print_header, print_machine, print_row
from PIL import Image
from scipy.spatial import KDTree
from timing import SHAPEFINDER_COMMAND, measure_command

import shapefinder
from shapefinder.core.training.warm_up import compile_kernels
from shapefinder.sample.fish import FISH_SCHEME, draw_fish_image

SAMPLES = [draw_fish_image(seed) for seed in range(100, 107)]
ROWS, COLUMNS = SAMPLES[0][0].shape[:2]
FISH_PER_IMAGE = 4
MAX_MATCH_DISTANCE = 25  # pixels between the centres of an annotation and its detection


def write_annotated_images(directory, image_count):
    photos = []
    for seed in range(1, image_count + 1):
        image, specimens = draw_fish_image(seed)
        Image.fromarray(image).save(directory / f"{seed}.png", compress_level=1)
        photos.append(shapefinder.Photo(directory / f"{seed}.png", (ROWS, COLUMNS), specimens))
    return shapefinder.Dataset(tuple(photos), FISH_SCHEME)


def measure_training(directory, model, fish_count):
    shapefinder.write_annotations(
        write_annotated_images(directory, max(fish_count // FISH_PER_IMAGE, 2)), directory / "fish.json"
    )
    return measure_command(*SHAPEFINDER_COMMAND, "train", directory / "fish.json", "-o", model)


def measure_detection(model, path):
    table = path.with_suffix(".csv")
    usage = measure_command(*SHAPEFINDER_COMMAND, "detect", model, path, "-o", table)
    with table.open(encoding="utf-8-sig", newline="") as rows:
        return usage, list(csv.DictReader(rows))


def run_slide_case(directory, model, megapixels):
    side_length = round(1000 * megapixels**0.5)
    origins = list(
        product(range(0, side_length - ROWS + 1, ROWS), range(0, side_length - COLUMNS + 1, COLUMNS))
    )
    samples_by_origin = dict(zip(origins, cycle(SAMPLES)))
    blank = np.full_like(SAMPLES[0][0], 100)
    tiles = (
        samples_by_origin.get(origin, [blank])[0]
        for origin in product(range(0, side_length, ROWS), range(0, side_length, COLUMNS))
    )
    layout = {
        "shape": (side_length, side_length, 3),
        "dtype": np.uint8,
        "tile": (ROWS, COLUMNS),
        "photometric": "rgb",
    }
    tifffile.imwrite(directory / "slide.tif", tiles, compression="zstd", **layout)
    usage, rows = measure_detection(model, directory / "slide.tif")

    expected_centres = [
        np.reshape(fish.bounds, (2, 2)).mean(axis=0) + origin
        for origin, (_, specimens) in samples_by_origin.items()
        for fish in specimens
    ]
    boxes = np.array(
        [[float(row[f"{key}_px"]) for key in ("top", "left", "height", "width")] for row in rows]
    )
    distances, nearest = KDTree(expected_centres).query(boxes[:, :2] + boxes[:, 2:] / 2)
    counts = np.bincount(nearest[distances < MAX_MATCH_DISTANCE], minlength=len(expected_centres))
    false_count = (distances >= MAX_MATCH_DISTANCE).sum()
    error_summary = f"{(counts == 0).sum()} missed, {(counts > 1).sum()} duplicated, {false_count} false"
    return usage, f"{len(expected_centres)} fish: {error_summary}"


def run_stack_case(directory, model, frame_count):
    pages = (image for image, _ in islice(cycle(SAMPLES), frame_count))
    tifffile.imwrite(
        directory / "stack.tif",
        pages,
        shape=(frame_count, ROWS, COLUMNS, 3),
        dtype=np.uint8,
        photometric="rgb",
    )
    usage, rows = measure_detection(model, directory / "stack.tif")
    return usage, f"{len(rows)} detected of {FISH_PER_IMAGE * frame_count}"


def run_directory_case(directory, model, photo_count):
    (directory / "photos").mkdir()
    for number, (image, _) in enumerate(islice(cycle(SAMPLES), photo_count)):
        Image.fromarray(image).save(directory / "photos" / f"{number}.jpg", quality=92)
    usage, rows = measure_detection(model, directory / "photos")
    return usage, f"{len(rows)} detected of {FISH_PER_IMAGE * photo_count}"


def run_training_case(directory, _, fish_count):
    return measure_training(directory, directory / "model", fish_count), ""


def run_annotations_case(directory, _, fish_count):
    dataset = write_annotated_images(directory, 5)
    photos = []
    for number, photo in enumerate(islice(cycle(dataset.photos), fish_count // FISH_PER_IMAGE)):
        photos.append(replace(photo, path=directory / f"copy-{number}.png"))
        os.link(photo.path, photos[-1].path)
    shapefinder.write_annotations(replace(dataset, photos=tuple(photos)), directory / "fish.json")
    shapes_usage = measure_command(
        *SHAPEFINDER_COMMAND, "shapes", directory / "fish.json", "-o", directory / "shapes.json"
    )
    usage = measure_command(
        *SHAPEFINDER_COMMAND, "convert", directory / "fish.json", "-o", directory / "fish.tps"
    )
    return (
        usage,
        f"convert; shapes takes {shapes_usage.seconds:.1f} s and {shapes_usage.peak_megabytes:.0f} MB",
    )


# Each case's function, its large size, and the size's unit. The small size is a tenth.
CASES = {
    "slide": (run_slide_case, 400, "megapixels"),
    "stack": (run_stack_case, 1000, "frames"),
    "directory": (run_directory_case, 5000, "photos"),
    "training": (run_training_case, 200, "fish"),
    "annotations": (run_annotations_case, 10_000, "fish"),
}


def main(root_directory):
    parser = create_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--shrink", type=int, default=1, help="divide all sizes by this, for a quick look")
    parser.add_argument("--model", type=Path, help="a model trained on the sample, to save time")
    options = parser.parse_args()
    print_machine()
    compile_kernels()
    model = options.model or root_directory / "model"
    if not options.model:
        measure_training(root_directory, model, 20)
    print_header("Input", "Time, s", "Peak memory, MB", "Result")
    for name, divisor in product(options.cases, (10, 1)):
        run_case, large_size, unit = CASES[name]
        size = max(large_size // (divisor * options.shrink), 1)
        with tempfile.TemporaryDirectory(dir=root_directory) as directory:
            usage, result = run_case(Path(directory), model, size)
        print_row(f"{name}, {size} {unit}", usage.seconds, usage.peak_megabytes, result)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
