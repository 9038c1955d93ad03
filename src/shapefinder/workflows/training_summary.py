"""Summarises a project's training set, and lists what looks wrong with it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shapefinder.analysis.landmark_outliers import find_dataset_outliers
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.frame_source import FrameKey, FrameSource
from shapefinder.core.data.parameters import MIN_SPECIMEN_COUNT
from shapefinder.core.data.specimen import AnnotatedImage, ReviewStatus, Specimen
from shapefinder.core.runtime.text import format_count
from shapefinder.project.dataset import build_training_dataset, find_entry
from shapefinder.project.records import LandmarkOrigin, Status
from shapefinder.project.store import Project
from shapefinder.workflows.examples import build_examples

RECOMMENDED_SPECIMEN_COUNT = 20

_TOO_FEW_SPECIMENS = f"Mark at least {MIN_SPECIMEN_COUNT} specimens under Annotate, or import annotations."
_NO_COMPLETE_PHOTO = (
    "Tick Done, above, on the photos in which every specimen is marked. They show what is background."
)


@dataclass(frozen=True)
class Problem:
    """A message, with the keys of the `photo` and the `specimen` record that it concerns, if any."""

    text: str
    photo: FrameKey | None = None
    specimen: str | None = None


@dataclass(frozen=True)
class TrainingSummary:
    """What training would use.

    Attributes
    ----------
    count : int
        The number of example specimens.
    text : str
        A description of the examples.
    problems : tuple of Problem
    disabled_reason : str
        Why training cannot start; empty if it can.
    """

    count: int = 0
    text: str = "No specimens are marked yet."
    problems: tuple[Problem, ...] = ()
    disabled_reason: str = _TOO_FEW_SPECIMENS


def summarise_training_set(project: Project, frames: Sequence[FrameSource]) -> TrainingSummary:
    """Check all saved work in the project. `frames` are the open frames."""
    dataset = build_training_dataset(project, frames)
    problems = [*map(Problem, project.refresh()), *_find_problems(project, dataset)]
    examples = build_examples(dataset)
    specimens = [specimen for example in examples for specimen in example.specimens if not specimen.ignored]
    if not specimens:
        return TrainingSummary(problems=tuple(problems))
    counts = Counter(specimen.category for specimen in specimens)
    problems += [
        Problem(f"Only {count} of the category '{category}'; each category needs {MIN_SPECIMEN_COUNT}.")
        for category, count in counts.items()
        if count < MIN_SPECIMEN_COUNT and len(counts) > 1
    ]
    if len(specimens) < MIN_SPECIMEN_COUNT:
        disabled_reason = _TOO_FEW_SPECIMENS
    else:
        disabled_reason = "" if any(example.complete for example in examples) else _NO_COMPLETE_PHOTO
    return TrainingSummary(
        len(specimens), _describe_examples(examples, specimens), tuple(problems), disabled_reason
    )


def _find_problems(project: Project, dataset: Dataset) -> Iterator[Problem]:
    def locate(text: str, photo: Photo, specimen: Specimen | None = None) -> Problem:
        assert photo.source is not None
        entry = find_entry(project, photo, specimen) if specimen else None
        return Problem(f"{photo.source.label}: {text}", photo.source.key, entry.key if entry else None)

    if detached := [record for record in project.list_detached_records() if record.entries]:
        yield Problem(
            f"The work on {format_count(len(detached), 'photo')} is left out, as the picture is gone."
        )
    invalid = dataset.find_invalid_specimens()
    for photo in dataset.photos:
        if photo.warning:
            yield locate(f"left out until it is checked and marked as done; {photo.warning}", photo)
            continue
        if photo.complete and not (photo.specimens or photo.excluded or photo.rejected):
            yield locate("done but empty, so all of it is background", photo)
        for specimen in (*photo.specimens, *photo.excluded):
            entry = find_entry(project, photo, specimen)
            if entry is None or specimen.ignored or specimen.review is ReviewStatus.UNREVIEWED:
                continue
            if specimen.unfinished:
                number = entry.origins.index(LandmarkOrigin.PENDING) + 1
                yield locate(
                    f"left out; unfinished: landmark {number} is neither placed nor skipped", photo, specimen
                )
            elif specimen in invalid:
                yield locate(
                    f"left out; {invalid[specimen].removeprefix(f'{photo.label}: ')}", photo, specimen
                )
            elif (
                entry.status is Status.DRAWN
                and LandmarkOrigin.PREDICTED in entry.origins
                and not photo.complete
            ):
                yield locate("has proposed points, and is not marked as done", photo, specimen)
    if dataset.scheme.names:
        for photo, specimen, description in find_dataset_outliers(dataset, reviewed_only=True):
            yield locate(description, photo, specimen)


def _describe_examples(examples: Sequence[AnnotatedImage], specimens: Sequence[Specimen]) -> str:
    kinds = {
        "with landmarks": sum(specimen.landmarks is not None for specimen in specimens),
        "with outlines": sum(specimen.outline is not None for specimen in specimens),
        "with a box alone": sum(
            specimen.landmarks is None and specimen.outline is None for specimen in specimens
        ),
    }
    complete_count = sum(example.complete for example in examples)
    photo_count = format_count(len(examples), "photo")
    text = f"{format_count(len(specimens), 'specimen')} in {photo_count} ({complete_count} done): "
    text += ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count) + "."
    if rejected_count := sum(len(example.rejected) for example in examples):
        text += f" {format_count(rejected_count, 'rejected detection')}."
    if len(specimens) < RECOMMENDED_SPECIMEN_COUNT:
        text += f" About {RECOMMENDED_SPECIMEN_COUNT} give a good model."
    return text
