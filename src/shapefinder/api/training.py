"""Training and evaluation."""

import logging

from shapefinder.analysis.evaluation import Evaluation
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.parameters import DEFAULT_FOLD_COUNT, Parameters, Search
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.progress import ProgressCallback, run_to_completion
from shapefinder.io.errors import PathName
from shapefinder.workflows.evaluate import run_evaluation
from shapefinder.workflows.inputs import as_dataset
from shapefinder.workflows.train import run_training

logger = logging.getLogger(__name__)


def train(
    annotations: Dataset | PathName,
    parameters: Parameters = Parameters(),
    *,
    previous: Model | None = None,
    channel: int | None = None,
    progress: ProgressCallback | None = None,
) -> Model:
    """Train a model. Records that are left out or look wrong are logged as warnings.

    Parameters
    ----------
    annotations : Dataset or path
        An annotation file in any format, a project, or the result of `read_annotations`.
    parameters : Parameters
    previous : Model, optional
        The last model of the same study. Its parts that still fit are reused, which saves time.
    channel : int, optional
        The only channel to read, from 0. The model remembers it.
    progress : callable, optional
    """
    return run_to_completion(
        run_training(_load_dataset(annotations), parameters, previous, channel), progress
    )


def evaluate(
    annotations: Dataset | PathName,
    parameters: Parameters = Parameters(),
    search: Search = Search(),
    *,
    test: Dataset | PathName | None = None,
    model: Model | None = None,
    folds: int = DEFAULT_FOLD_COUNT,
    learning_curve: bool = True,
    channel: int | None = None,
    progress: ProgressCallback | None = None,
) -> Evaluation:
    """Measure accuracy on held-out images; by default, by cross-validation on `annotations`.

    Parameters
    ----------
    annotations : Dataset or path
    parameters : Parameters
    search : Search
    test : Dataset or path, optional
        Train on `annotations` and test on this.
    model : Model, optional
        Test this model on those of `annotations` that it was not trained on. If there are none, its
        parameters are cross-validated instead.
    folds : int
        The number of cross-validation folds.
    learning_curve : bool
        Whether to also train on a half and a quarter of the specimens.
    channel : int, optional
        The only channel to read, from 0.
    progress : callable, optional
    """
    steps = run_evaluation(
        _load_dataset(annotations),
        parameters,
        search,
        test=None if test is None else _load_dataset(test),
        model=model,
        folds=folds,
        learning_curve=learning_curve,
        channel=channel,
    )
    return run_to_completion(steps, progress)


def _load_dataset(annotations: Dataset | PathName) -> Dataset:
    """Call `as_dataset`, and log the remarks of its summary, which the caller may never see otherwise."""
    dataset = as_dataset(annotations)
    for remark in dataset.summary()[1:]:
        logger.warning("%s", remark)
    return dataset
