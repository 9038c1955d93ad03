"""Time each feature through the Python API and the command line, and training and detection beside peers.

    python tests/benchmarks/features.py [--train COCO.json --test COCO.json] [--peer NAME=COMMAND]...

Without data, the synthetic sample is used. Formats, statistics, batches, rulers and tracks always run on
synthetic inputs, of the usual size and of ten times that. widgets.py times the window.
A peer's COMMAND must accept
    COMMAND train COCO.json -o MODEL
    COMMAND detect MODEL IMAGE... -o OUT.json
"""

import re
import shlex
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import accumulate, product
from operator import truediv
from pathlib import Path
from time import perf_counter

from console import create_parser, print_header, print_machine, print_row
from feature_cases import FEATURE_CASES
from timing import SHAPEFINDER_COMMAND, measure_command, time_call

import shapefinder
from shapefinder.core.training.warm_up import compile_kernels
from shapefinder.sample.files import write_sample

FEATURES = ("train", "retrain", "detect", "threads", "evaluate", *FEATURE_CASES)
REPEAT_COUNT = 3  # for measurements that take only seconds; the minimum is reported
SAMPLE_COPY_COUNT = 8
CORRECTION_COUNT = 5
LARGE_FACTOR = 10


def time_fastest_command(*arguments):
    return min(measure_command(*arguments).seconds for _ in range(REPEAT_COUNT))


def time_fastest_call(function, *arguments, **keywords):
    return min(time_call(function, *arguments, **keywords) for _ in range(REPEAT_COUNT))


def time_training_stages(annotations):
    """Return the model and the seconds of each stage, summed over its numbered iterations."""
    stages, stage, stage_start = Counter(), "Reading", perf_counter()

    def record_stage(progress=None):
        nonlocal stage, stage_start
        stages[stage] += perf_counter() - stage_start
        stage, stage_start = progress and re.sub(r"\d+", "N", progress.stage), perf_counter()

    model = shapefinder.train(annotations, progress=record_stage)
    record_stage()
    return model, stages


def time_commands(command_prefix, training_path, images, directory):
    """Return the seconds to train, to start and search one image, and for each further image."""
    model, detections = directory / "model", directory / "detections.json"
    training_seconds = measure_command(*command_prefix, "train", training_path, "-o", model).seconds
    first_seconds = time_fastest_command(*command_prefix, "detect", model, images[0], "-o", detections)
    total_seconds = time_fastest_command(*command_prefix, "detect", model, *images, "-o", detections)
    return training_seconds, first_seconds, (total_seconds - first_seconds) / (len(images) - 1)


def compare_with_peers(peers, training_path, images, directory):
    print_header("Command line", "Train, s", "First result, s", "Each further image, s")
    shapefinder_seconds = time_commands(SHAPEFINDER_COMMAND, training_path, images, directory)
    print_row("shapefinder", *shapefinder_seconds)
    for name, command in peers:
        peer_seconds = time_commands(shlex.split(command), training_path, images, directory)
        print_row(name, *peer_seconds)
        print_row(f"shapefinder / {name}", *map(truediv, shapefinder_seconds, peer_seconds))


def time_retraining(training_path):
    """The last photos, with at least `CORRECTION_COUNT` specimens, simulate edits since the last training."""
    dataset = shapefinder.read_annotations(training_path)
    counts = accumulate(len(photo.specimens) for photo in reversed(dataset.photos))
    added_count = next(number for number, count in enumerate(counts, 1) if count >= CORRECTION_COUNT)
    previous = shapefinder.train(replace(dataset, photos=dataset.photos[:-added_count]))
    fresh_seconds = time_call(shapefinder.train, dataset)
    start = perf_counter()
    updated = shapefinder.train(dataset, previous=previous)
    update_seconds = perf_counter() - start
    print_header("Retraining", "Fresh, s", "From the last model, s", "Ratio")
    is_reused = updated.detectors[0].components is previous.detectors[0].components
    print_row(
        f"The detector was {'reused' if is_reused else 'retrained'}",
        fresh_seconds,
        update_seconds,
        update_seconds / fresh_seconds,
    )


def time_detection(model, images, features):
    print_header("Detection through the API", "Each image, s")
    if "detect" in features:
        print_row(
            "Reading",
            time_fastest_call(lambda: [shapefinder.read_image(path).shape for path in images]) / len(images),
        )
        print_row(
            "Searching an open image",
            time_fastest_call(shapefinder.detect, model, shapefinder.read_image(images[0])),
        )
    if "threads" in features:
        serial_seconds, parallel_seconds = (
            time_fastest_call(shapefinder.detect_files, model, images, threads=count) for count in (1, 2)
        )
        print_row("A directory on one thread", serial_seconds / len(images))
        print_row("A directory on two threads", parallel_seconds / len(images))
        print_row("Speed-up", serial_seconds / parallel_seconds)


def time_cross_validation(training_path, directory):
    report = directory / "report.html"
    api_seconds = time_call(
        lambda: shapefinder.write_report(shapefinder.evaluate(training_path, learning_curve=False), report)
    )
    usage = measure_command(
        *SHAPEFINDER_COMMAND, "evaluate", training_path, "-o", report, "--no-learning-curve"
    )
    print_header("Feature", "API, s", "Command line, s")
    print_row("evaluate, 5 folds", api_seconds, usage.seconds)


def time_feature_cases(features, directory):
    sample_model = directory / "sample.shapefinder"
    if {"batches", "tracks"} & set(features):
        shapefinder.save_model(shapefinder.train(write_sample(directory / "sample")), sample_model)
    print_header("Feature", "Input", "API, s", "Command line, s", "Its peak memory, MB")
    print_row("--help", "", "", time_fastest_command(*SHAPEFINDER_COMMAND, "--help"), "")
    for feature, factor in product(features, (1, LARGE_FACTOR)):
        iterate_cases, usual_size, unit = FEATURE_CASES[feature]
        with tempfile.TemporaryDirectory(dir=directory) as case_directory:
            for case in iterate_cases(Path(case_directory), sample_model, usual_size * factor):
                api_seconds = time_call(case.call)
                usage = measure_command(*SHAPEFINDER_COMMAND, *case.arguments)
                size = f"{usual_size * factor} {unit}"
                print_row(case.name, size, api_seconds, usage.seconds, usage.peak_megabytes)


def write_sample_files(directory):
    write_sample(directory)
    for path in sorted(directory.glob("new/*.png")):
        for copy in range(1, SAMPLE_COPY_COUNT):
            path.with_stem(f"{path.stem}-{copy}").write_bytes(path.read_bytes())
    return directory / "annotated/fish.json", sorted(directory.glob("new/*.png"))


def main(directory):
    parser = create_parser(__doc__)
    parser.add_argument("--train", type=Path, help="annotations to train on")
    parser.add_argument("--test", type=Path, help="annotations whose photos are searched")
    parser.add_argument("--peer", action="append", default=[], type=lambda text: text.split("=", 1))
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=FEATURES)
    options = parser.parse_args()
    if bool(options.train) != bool(options.test):
        parser.error("--train and --test go together")
    if options.train:
        training_path, images = (
            options.train,
            [photo.path for photo in shapefinder.read_annotations(options.test).photos],
        )
    else:
        training_path, images = write_sample_files(directory)

    print_machine()
    print(f"Compiling, or loading what is compiled: {time_call(compile_kernels):.1f} s")
    if {"train", "detect", "threads"} & set(options.only):
        model, stages = time_training_stages(training_path)
        print_header("Training through the API", "s")
        for row in [*stages.items(), ("All", stages.total())]:
            print_row(*row)
        time_detection(model, images, options.only)
    if "retrain" in options.only:
        time_retraining(training_path)
    if {"train", "detect"} & set(options.only):
        compare_with_peers(options.peer, training_path, images, directory)
    if "evaluate" in options.only:
        time_cross_validation(training_path, directory)
    time_feature_cases([feature for feature in options.only if feature in FEATURE_CASES], directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
