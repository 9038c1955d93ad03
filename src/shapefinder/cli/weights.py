"""`shapefinder weights`."""

from argparse import Namespace

from shapefinder.cli.console import print_lines, run_with_progress
from shapefinder.io.backbone_weights import install_weights_steps


def run(options: Namespace) -> None:
    """Download or install the backbone's weights, and print their path on the last line."""
    path = run_with_progress(install_weights_steps(options.directory), uses_kernels=False)
    print_lines(str(path))
