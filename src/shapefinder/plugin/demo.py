"""A napari window that shows the sample project, with its trained model and one photo's detections."""

from pathlib import Path

import napari

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.serialization.model_file import save_model
from shapefinder.plugin.opening import open_workbench
from shapefinder.project.importing import import_dataset
from shapefinder.project.listing import open_directory
from shapefinder.project.user_data import open_directory_project


def open_demo(dataset: Dataset, model: Model, directory: Path) -> None:
    """Open a project in a new window, detect in its first unannotated photo, and block until it is closed.

    Parameters
    ----------
    dataset : Dataset
        The annotations to import into the project.
    model : Model
        The project's model.
    directory : Path
        The directory of the photos, in which the project is created.
    """
    project = open_directory_project(directory)
    run_to_completion(import_dataset(project, dataset))
    save_model(model, project.model_path)
    workbench = open_workbench(napari.Viewer(title="Shapefinder"))
    workbench.context.sources.show_listing(run_to_completion(open_directory(directory)))
    workbench.context.session.active_model.set_model(model, project.model_path)
    workbench.show_panel("Detect").detect_in_current_frame()
    napari.run()
