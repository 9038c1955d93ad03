"""`shapefinder demo`."""

import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from importlib.util import find_spec

from shapefinder.cli.console import print_lines, run_with_progress
from shapefinder.core.data.parameters import Parameters
from shapefinder.core.runtime.text import format_count
from shapefinder.io.annotations import write_annotations
from shapefinder.io.atomic import check_output_path
from shapefinder.io.serialization.model_file import save_model
from shapefinder.sample.files import NEW_DIRECTORY, write_sample
from shapefinder.workflows.detect import run_file_detection
from shapefinder.workflows.train import run_training

# Qt aborts a process in which it cannot open a window, so a subprocess tries first.
_DISPLAY_PROBE = """
from qtpy.QtWidgets import QApplication
application = QApplication([])
raise SystemExit(application.platformName() in ("offscreen", "minimal"))
"""


def run(options: Namespace) -> None:
    """Train on the synthetic sample, detect in its other photos, and open napari if possible."""
    output_directory = options.output
    check_output_path(output_directory, allow_directory=True)
    photo_directory = output_directory / "photos"
    dataset = write_sample(photo_directory)
    print_lines(f"Training on {dataset.specimen_count} drawn fish in {photo_directory}")
    model = run_with_progress(run_training(dataset, Parameters(backbone="off")))
    save_model(model, output_directory / "fish.shapefinder")

    results = run_with_progress(run_file_detection(model, [photo_directory / NEW_DIRECTORY])).dataset
    print_lines(f"Found {results.specimen_count} fish in {format_count(len(results.photos), 'new photo')}.")
    print_lines(
        *write_annotations(replace(results, photos=results.photos[:1]), output_directory / "overlay.png")
    )
    print_lines(*write_annotations(results, output_directory / "fish.csv"))
    if options.no_gui:
        return
    if not find_spec("napari"):
        print_lines("napari is not installed, so no window opens. The extra `all` brings it.")
    elif subprocess.run([sys.executable, "-c", _DISPLAY_PROBE], capture_output=True).returncode:
        print_lines(
            "No window opens, for lack of a display or of Qt. On Linux, Qt also needs libxcb-cursor0."
        )
    else:
        from shapefinder.plugin.demo import open_demo

        open_demo(dataset, model, photo_directory.absolute())
