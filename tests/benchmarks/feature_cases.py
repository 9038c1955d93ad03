"""Synthetic inputs of any size, and the API call and the command that run each feature on them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
from PIL import Image

import shapefinder
from shapefinder.io.formats.registry import OUTPUT_FORMATS
from shapefinder.io.video_encoding import VideoEncoder
from shapefinder.sample.fish import FISH_SCHEME, IMAGE_SHAPE, draw_fish_image
from shapefinder.sample.swimming import FRAME_RATE, SwimmingClip

DISTINCT_PHOTO_COUNT = 10
NAME_PATTERN = "{pond}-{number}"
RULER_SHAPE, RULER_ROW, RULER_COLUMN = (1500, 2000), 1200, 200
RULER_PIXELS_PER_MM = 12


@dataclass(frozen=True)
class Case:
    name: str
    call: Callable[[], object]
    arguments: Sequence[object]


def write_study(directory, photo_count):
    """Write annotated photos of two ponds. The images repeat, and each specimen's landmarks differ."""
    rng, photos = np.random.default_rng(0), []
    samples = [draw_fish_image(200 + index) for index in range(DISTINCT_PHOTO_COUNT)]
    (directory / "photos").mkdir()
    for index, (image, specimens) in enumerate(islice(cycle(samples), photo_count)):
        path = directory / "photos" / f"{'ab'[index % 2]}-{index}.jpg"
        if index < DISTINCT_PHOTO_COUNT:
            Image.fromarray(image).save(path, quality=92)
        else:
            os.link(photos[index % DISTINCT_PHOTO_COUNT].path, path)
        jittered = [replace(item, landmarks=rng.normal(item.landmarks, 0.3)) for item in specimens]
        photos.append(shapefinder.Photo(path, image.shape[:2], tuple(jittered)))
    shapefinder.write_annotations(shapefinder.Dataset(tuple(photos), FISH_SCHEME), directory / "fish.json")
    return directory / "fish.json"


def make_conversion_case(name, source, output, format_name):
    images = source.parent

    def convert():
        shapefinder.write_annotations(shapefinder.read_annotations(source, images), output, format_name)

    return Case(name, convert, ["convert", source, "--images", images, "-o", output, "--format", format_name])


def iterate_format_cases(directory, _, photo_count):
    study = write_study(directory, photo_count)
    for file_format in OUTPUT_FORMATS:
        suffix = "" if file_format.accepts_directory else file_format.suffixes[0]
        output = directory / f"as-{file_format.name}{suffix}"
        yield make_conversion_case(f"write {file_format.name}", study, output, file_format.name)
        if file_format.reader:
            yield make_conversion_case(f"read {file_format.name}", output, directory / "copy.json", "coco")


def iterate_shape_cases(directory, _, photo_count):
    study = write_study(directory, photo_count)
    for output in directory / "shapes.json", directory / "report.html":

        def analyse(output=output):
            dataset = shapefinder.read_annotations(study, photos=False)
            dataset, _ = shapefinder.assign_attributes(dataset, name_pattern=NAME_PATTERN)
            settings = shapefinder.ShapeSettings(group_by=("pond",))
            shapefinder.write_shape_analysis(shapefinder.analyse_shapes(dataset, settings=settings), output)

        arguments = ["shapes", study, "--name-pattern", NAME_PATTERN, "--group-by", "pond", "-o", output]
        yield Case(output.name, analyse, arguments)


def iterate_detection_cases(directory, model_path, photo_count):
    study, model = write_study(directory, photo_count), shapefinder.load_model(model_path)
    photos, table, report = directory / "photos", directory / "found.csv", directory / "report.html"
    yield Case(
        "detect",
        lambda: shapefinder.write_annotations(shapefinder.detect_files(model, photos).dataset, table),
        ["detect", model_path, photos, "-o", table],
    )
    yield Case(
        "evaluate --model",
        lambda: shapefinder.write_report(shapefinder.evaluate(study, model=model), report),
        ["evaluate", study, "--model", model_path, "-o", report],
    )


def draw_ruler_photo(pixels_per_mm, rng):
    image = rng.normal(200, 4, RULER_SHAPE)
    for millimetre in range(101):
        tick_length = pixels_per_mm * (6 if millimetre % 10 == 0 else 4.5 if millimetre % 5 == 0 else 3)
        offsets = np.arange(RULER_SHAPE[1]) - RULER_COLUMN - millimetre * pixels_per_mm
        image[RULER_ROW - 10 : RULER_ROW - 10 + round(tick_length)] -= 170 * np.exp(-(offsets**2) / 3)
    return Image.fromarray(image.astype(np.uint8))


def iterate_ruler_cases(directory, _, photo_count):
    rng, photos, table = np.random.default_rng(0), directory / "photos", directory / "scales.csv"
    photos.mkdir()
    for index in range(photo_count):
        if index < DISTINCT_PHOTO_COUNT:
            draw_ruler_photo(RULER_PIXELS_PER_MM + index / 5, rng).save(photos / f"{index}.jpg")
        else:
            os.link(photos / f"{index % DISTINCT_PHOTO_COUNT}.jpg", photos / f"{index}.jpg")
    marks = np.array([(RULER_ROW, RULER_COLUMN), (RULER_ROW, RULER_COLUMN + 20 * RULER_PIXELS_PER_MM)])

    def measure():
        ruler = shapefinder.mark_ruler(photos / "0.jpg", marks, 20, "mm")
        shapefinder.write_scales(shapefinder.measure_scales(ruler, photos), table)

    ruler_option = ["--ruler", photos / "0.jpg", *marks[:, ::-1].ravel(), "20mm"]
    yield Case("scales", measure, ["scales", photos, *ruler_option, "-o", table])


def iterate_tracking_cases(directory, model_path, frame_count):
    """The clip plays the sample forwards and backwards in turn."""
    sample, video, model = SwimmingClip(), directory / "clip.mp4", shapefinder.load_model(model_path)
    frames = [sample.draw_frame(index) for index in range(sample.frame_count)]
    with video.open("wb") as file:
        encoder = VideoEncoder(file, IMAGE_SHAPE, FRAME_RATE)
        for frame in islice(cycle(frames + frames[-2:0:-1]), frame_count):
            encoder.add_frame(frame)
        encoder.close()
    tracks = directory / "tracks.json"
    yield Case(
        "detect --track",
        lambda: shapefinder.write_annotations(shapefinder.track(model, video).dataset, tracks),
        ["detect", model_path, video, "--track", "-o", tracks],
    )
    yield make_conversion_case("kinematics table", tracks, directory / "tracks.csv", "table")
    yield make_conversion_case("overlay video", tracks, directory / "overlay.mp4", "video")


# Each feature's cases, and its usual size with that size's unit.
FEATURE_CASES = {
    "formats": (iterate_format_cases, 60, "photos"),
    "shapes": (iterate_shape_cases, 60, "photos"),
    "batches": (iterate_detection_cases, 60, "photos"),
    "rulers": (iterate_ruler_cases, 20, "photos"),
    "tracks": (iterate_tracking_cases, 100, "frames"),
}
