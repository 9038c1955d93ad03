"""The pretrained backbone's weights."""

from pathlib import Path

from shapefinder.core.runtime.progress import ProgressCallback, run_to_completion
from shapefinder.io.backbone_weights import install_weights_steps
from shapefinder.io.errors import PathName


def install_weights(directory: PathName | None = None, *, progress: ProgressCallback | None = None) -> Path:
    """Download the backbone's weights, or install them from a directory, before they are needed.

    Parameters
    ----------
    directory : path, optional
        A directory that holds `model.safetensors`, or that file. Without it, the weights are downloaded,
        unless this computer already has them.
    progress : callable, optional

    Returns
    -------
    Path
        The verified file, which can be copied to a computer that is offline.

    Raises
    ------
    ShapefinderError
        If the file is missing, is not the weights, or cannot be downloaded or stored.
    """
    return run_to_completion(install_weights_steps(directory), progress)
