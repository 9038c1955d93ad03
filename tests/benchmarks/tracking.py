"""Time tracking against a full search of every frame, and measure its memory on a clip ten times as long.

    python tests/benchmarks/tracking.py [--model MODEL --clip CLIP] [--threads N]

Without a model and a clip, the synthetic sample is used.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from time import perf_counter, process_time

from console import create_parser, print_header, print_machine, print_row
from timing import SHAPEFINDER_COMMAND, measure_command

import shapefinder
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.video_encoding import VideoEncoder
from shapefinder.sample.files import write_sample
from shapefinder.sample.swimming import FRAME_RATE, SwimmingClip
from shapefinder.workflows.detect import run_detection
from shapefinder.workflows.track import find_clips, run_tracking

SEARCHED_FRAME_COUNT = 12
WARM_UP_FRAME_COUNT = 6
REPEAT_COUNTS = 2, 20


def time_each_frame(steps, frame_count):
    """Return the wall and the CPU milliseconds of a frame."""
    wall_start, cpu_start = perf_counter(), process_time()
    run_to_completion(steps)
    return 1000 * (perf_counter() - wall_start) / frame_count, 1000 * (
        process_time() - cpu_start
    ) / frame_count


def compare_speeds(model, path, threads):
    clip = find_clips([path]).clips[0]
    run_to_completion(run_tracking(model, [replace(clip, frames=clip.frames[:WARM_UP_FRAME_COUNT])]))
    sample = clip.frames[:: max(len(clip.frames) // SEARCHED_FRAME_COUNT, 1)][:SEARCHED_FRAME_COUNT]
    searching = time_each_frame(run_detection(model, sample, threads=threads), len(sample))
    tracking = time_each_frame(run_tracking(model, [clip], threads=threads), len(clip.frames))
    print_header("A frame", "Full search, ms", "Tracking, ms", "Ratio")
    for name, search_time, tracking_time in zip(("Wall", "CPU"), searching, tracking, strict=True):
        print_row(name, search_time, tracking_time, search_time / tracking_time)


def measure_memory(model_path, directory):
    """Track the sample's fish as they swim forwards and backwards."""
    sample, path = SwimmingClip(frame_count=50), directory / "long.mp4"
    frames = [sample.draw_frame(index) for index in range(sample.frame_count)]
    print_header("Frames", "Time, s", "Peak memory, MB")
    for repeat_count in REPEAT_COUNTS:
        with path.open("wb") as file:
            encoder = VideoEncoder(file, frames[0].shape[:2], FRAME_RATE)
            for repeat in range(repeat_count):
                for pixels in frames[:: -1 if repeat % 2 else 1]:
                    encoder.add_frame(pixels)
            encoder.close()
        output = directory / f"long-{repeat_count}.csv"
        usage = measure_command(*SHAPEFINDER_COMMAND, "detect", model_path, path, "--track", "-o", output)
        print_row(repeat_count * len(frames), usage.seconds, usage.peak_megabytes)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--clip", type=Path)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if bool(options.model) != bool(options.clip):
        parser.error("--model and --clip require each other")
    print_machine()
    if options.model:
        compare_speeds(shapefinder.load_model(options.model), options.clip, options.threads)
        return
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_sample(directory)
        model, model_path = shapefinder.train(directory / "annotated" / "fish.json"), directory / "model"
        shapefinder.save_model(model, model_path)
        compare_speeds(model, SwimmingClip().write(directory / "clip.mp4"), options.threads)
        measure_memory(model_path, directory)


if __name__ == "__main__":
    main()
