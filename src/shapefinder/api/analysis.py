"""Shape analysis."""

from collections.abc import Sequence
from dataclasses import replace

from shapefinder.analysis.evaluation import Evaluation
from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.errors import PathName
from shapefinder.workflows.analyse import run_analysis
from shapefinder.workflows.inputs import as_dataset


def analyse_shapes(
    annotations: Dataset | PathName,
    n_modes: int | None = None,
    *,
    settings: ShapeSettings = ShapeSettings(),  # noqa: B008 - frozen
    repeats: Sequence[Dataset | PathName] = (),
    arching_series: Sequence[Dataset | PathName] = (),
    evaluation: Evaluation | None = None,
) -> ShapeAnalysis:
    """Align the landmarks and semilandmarks, or else the outlines, and run PCA and the requested tests.

    Parameters
    ----------
    annotations : Dataset or path
        No photo is needed. Missing points are imputed. `assign_attributes` gives a dataset its groups.
    n_modes : int, optional
        The maximum number of principal components, in place of `settings.n_modes`.
    settings : ShapeSettings, optional
    repeats : sequence of Dataset or path, optional
        Further digitisations of some of the specimens, for the repeatability.
    arching_series : sequence of Dataset or path, optional
        One fish each, in several postures. Their arching is removed from the shapes.
    evaluation : Evaluation, optional
        A result of `evaluate`, for the model's out-of-fold error.

    Returns
    -------
    ShapeAnalysis
    """
    steps = run_analysis(
        as_dataset(annotations, photos=False),
        settings if n_modes is None else replace(settings, n_modes=n_modes),
        repeats=[as_dataset(repeat, photos=False) for repeat in repeats],
        arching_series=[as_dataset(series, photos=False) for series in arching_series],
        evaluation=evaluation,
    )
    return run_to_completion(steps)
