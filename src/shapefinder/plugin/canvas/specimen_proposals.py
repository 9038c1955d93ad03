"""Proposal of whole specimens during annotation, before any training by the user."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from qtpy.QtCore import QObject

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.parameters import MIN_SPECIMEN_COUNT
from shapefinder.core.data.specimen import Detection, ReviewStatus
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Progress, Steps, run_to_completion
from shapefinder.plugin.canvas.canvas import Canvas
from shapefinder.plugin.canvas.predictions import add_prediction, create_prediction
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import TRAINING, BackgroundTask, LatestRequest
from shapefinder.project.dataset import build_training_dataset
from shapefinder.project.frames import edit_record
from shapefinder.project.records import ImageRecord, SpecimenRecord, Status
from shapefinder.project.store import Project

if TYPE_CHECKING:
    from shapefinder.core.models.model import Model
    from shapefinder.workflows.review import ExampleProposer

_RETRAINING_GROWTH = 1.5
"""The factor by which the number of finished specimens grows between two background trainings."""
_MAX_EXAMPLE_COUNT = 30
"""Limits the time and memory of a training that the user did not start."""
_SUGGESTION_COUNT = 3


class _Proposal(NamedTuple):
    """The `detection` in `frame`, and the `entry_keys` that the frame had when it was requested."""

    frame: FrameSource
    entry_keys: tuple[str, ...]
    detection: Detection | None
    is_automatic: bool


class SpecimenProposer(QObject):
    """Proposes the next specimen as an unreviewed prediction, and trains a model for that in the background.

    A proposal is no undo step, since the user did not make it. The background model is never saved.
    """

    def __init__(self, session: Session, canvas: Canvas) -> None:
        super().__init__()
        self._session, self._canvas = session, canvas
        self._is_automatic, self._is_annotating, self._is_proposing = True, False, False
        self._background_model: Model | None = None
        self._trained_count = 0
        self._requested_states: set[tuple[FrameSource, tuple[str, ...]]] = set()
        self._proposal_keys: set[str] = set()
        self._request, self._training = LatestRequest(), BackgroundTask()
        self._request.succeeded.connect(self._save_proposal)
        self._request.failed.connect(self._on_proposal_failed)
        self._training.failed.connect(self._on_training_failed)
        self._training.changed.connect(session.notify_changed)
        session.changed.connect(self._update_proposals)
        session.navigation.edits_invalidated.connect(self._reset)

    @property
    def is_automatic(self) -> bool:
        """Whether specimens are proposed without a request."""
        return self._is_automatic

    @property
    def is_proposing(self) -> bool:
        """Whether a proposal is being computed."""
        return self._is_proposing

    @property
    def is_training(self) -> bool:
        """Whether the background model is being trained."""
        return self._training.is_running

    @property
    def disabled_reason(self) -> str:
        """Why no proposal can be requested; empty if one can."""
        if self._is_proposing:
            return "A proposal is being computed."
        reason = self._session.navigation.no_frame_reason or self._session.task.busy_reason
        return reason or ("" if any(self._iterate_finished_entries()) else "Finish one specimen first.")

    def get_model(self) -> "Model | None":
        """Return the active model if it is of this study, and otherwise the background model, if any."""
        active, navigation = self._session.active_model, self._session.navigation
        model, project = active.model, navigation.project
        if model is not None and project is not None:
            names = model.scheme.names if model.has_landmarks else ()
            is_project_model = active.path == project.model_path and len(names) == navigation.landmark_count
            if is_project_model or (names and names == navigation.scheme.names):
                return model
        return self._background_model

    def set_automatic(self, is_automatic: bool) -> None:
        """Set `is_automatic`. Switching it off also ends the background training."""
        self._is_automatic = is_automatic
        if not is_automatic:
            self._cancel_training()
        self._session.notify_changed()

    def set_annotating(self, is_annotating: bool) -> None:
        """Record whether an annotation tool is active. Automatic proposals are made only then."""
        self._is_annotating = is_annotating

    def propose_specimen(self, is_automatic: bool = False) -> None:
        """Propose one more specimen in the current frame. `is_automatic` means that nobody asked for it."""
        navigation, model = self._session.navigation, self.get_model()
        project, frames, frame = navigation.project, navigation.frames, navigation.frame
        if project is None or frame is None:
            return
        entry_keys, min_score = _get_entry_keys(navigation.record), self._session.selection.min_score
        existing = [
            entry.specimen
            for entry in navigation.record.entries
            if entry.status is not Status.PREDICTED or entry.is_visible(min_score)
        ]

        def compute_proposal() -> _Proposal:
            detection = _build_proposer(project, frames, model).propose(frame.load(), existing)
            return _Proposal(frame, entry_keys, detection, is_automatic)

        self._requested_states.add((frame, entry_keys))
        self._is_proposing = True
        self._request.submit(compute_proposal)
        self._session.notify_changed()

    def open_suggested_photo(self) -> None:
        """Open the photo that would add most to the training set, and name the next best ones."""
        session, navigation, model = self._session, self._session.navigation, self.get_model()
        annotated = [
            frame
            for frame, record in navigation.list_records()
            if record.complete or any(entry.is_confirmed for entry in record.entries)
        ]
        candidates = navigation.frames

        def run_steps() -> Steps[list[FrameSource]]:
            yield Progress("Getting ready", 0)
            from shapefinder.workflows.review import suggest_photos

            return (
                yield from suggest_photos(candidates, annotated, _load_backbone(model), _SUGGESTION_COUNT)
            )

        def open_first(suggestions: list[FrameSource]) -> None:
            if candidates is not navigation.frames:
                return
            if not suggestions:
                session.status.show_status("No readable photo without annotations is left.")
                return
            navigation.open_frame(suggestions[0])
            session.selection.request_zoom(None)
            session.status.show_status(f"Annotate next: {', '.join(frame.label for frame in suggestions)}.")

        session.task.start("Choosing photos", run_steps(), open_first)

    def _update_proposals(self) -> None:
        session, navigation = self._session, self._session.navigation
        if session.task.is_running:
            self._cancel_training()  # The user's task gets the processor.
        self._withdraw_ignored_proposals()
        if not (self._is_automatic and self._is_annotating) or navigation.frame is None:
            return
        is_new_state = (navigation.frame, _get_entry_keys(navigation.record)) not in self._requested_states
        if is_new_state and self._is_specimen_expected() and not self.disabled_reason:
            self.propose_specimen(is_automatic=True)

    def _is_specimen_expected(self) -> bool:
        """Return whether the frame is empty, or has only finished specimens and fewer than a done photo."""
        record, project = self._session.navigation.record, self._session.navigation.project
        if project is None or record.complete or record.searched or record.warning or not project.is_writable:
            return False
        if not all(map(_is_finished, record.entries)):
            return False
        counts = [sum(map(_is_finished, other.entries)) for other in project.list_records() if other.complete]
        return len(record.entries) < max([1, *counts])

    def _iterate_finished_entries(self) -> Iterator[SpecimenRecord]:
        project = self._session.navigation.project
        records = project.list_records() if project else []
        return (entry for record in records for entry in record.entries if _is_finished(entry))

    def _count_finished_specimens(self) -> int:
        return sum(1 for _ in self._iterate_finished_entries())

    def _save_proposal(self, proposal: _Proposal) -> None:
        session, navigation = self._session, self._session.navigation
        self._is_proposing = False
        session.notify_changed()
        if navigation.project is None or proposal.frame is not navigation.frame:
            self._requested_states.discard((proposal.frame, proposal.entry_keys))
            return
        self._start_training_if_outdated(navigation.project)
        if _get_entry_keys(navigation.record) != proposal.entry_keys or self._canvas.has_unfinished_shape:
            return  # The user has started on the specimen meanwhile.
        if (detection := proposal.detection) is None:
            session.status.show_status("No further specimen was found to propose.")
            return
        if not navigation.landmark_count:
            detection = replace(detection, landmarks=None, uncertainty=None)
        min_score = session.selection.min_score
        prediction = create_prediction(detection, min_score)
        with session.status.catch_errors():
            edit_record(
                navigation.project,
                proposal.frame,
                lambda record: add_prediction(record, prediction, min_score)[0],
            )
            navigation.reload_record()
        if navigation.record.get_entry(prediction.key) is None:
            return
        self._proposal_keys.add(prediction.key)
        selected = session.selection.entry
        if proposal.is_automatic and selected and selected.review is not ReviewStatus.ACCEPTED:
            # The user may still be adjusting the selected specimen, so the selection and the camera stay.
            session.status.show_status("Another specimen is proposed. Click one of its points to select it.")
        else:
            session.selection.reveal_entry(prediction.key)
            session.status.show_status("This is a proposal. Correct it, accept it (A) or delete it.")

    def _withdraw_ignored_proposals(self) -> None:
        """Remove an untouched proposal once the user draws a specimen instead, which it may duplicate."""
        navigation = self._session.navigation
        entries = navigation.record.entries
        keys = {
            entry.key
            for index, entry in enumerate(entries)
            if entry.key in self._proposal_keys
            and entry.status is Status.PREDICTED
            and not entry.has_user_text
            and any(later.status is Status.DRAWN for later in entries[index + 1 :])
        }
        if not keys or navigation.project is None or navigation.frame is None:
            return

        def remove_entries(record: ImageRecord) -> ImageRecord:
            return replace(record, entries=tuple(entry for entry in record.entries if entry.key not in keys))

        self._proposal_keys -= keys
        with self._session.status.catch_errors():
            edit_record(navigation.project, navigation.frame, remove_entries)
        navigation.reload_record()

    def _start_training_if_outdated(self, project: Project) -> None:
        count = min(self._count_finished_specimens(), _MAX_EXAMPLE_COUNT)
        is_outdated = count >= max(MIN_SPECIMEN_COUNT, _RETRAINING_GROWTH * self._trained_count)
        is_idle = not (self._training.is_running or self._session.task.is_running)
        if self._is_automatic and is_outdated and is_idle and self.get_model() is self._background_model:
            steps = _train_steps(project, self._session.navigation.frames)
            self._training.start(TRAINING, steps, partial(self._set_background_model, count))

    def _set_background_model(self, specimen_count: int, model: "Model | None") -> None:
        self._trained_count, self._background_model = specimen_count, model or self._background_model

    def _cancel_training(self) -> None:
        if self._training.is_running:
            self._training.cancel()

    def _on_training_failed(self, error: BaseException) -> None:
        # The next attempt waits for more specimens. The Train tab reports what is wrong with these.
        self._trained_count = self._count_finished_specimens()
        if not isinstance(error, ShapefinderError):
            self._session.status.show_error(error)

    def _on_proposal_failed(self, error: BaseException) -> None:
        self._is_proposing = False
        self._session.notify_changed()
        self._session.status.show_error(error)

    def _reset(self) -> None:
        self._request.cancel()
        self._cancel_training()
        self._is_proposing, self._background_model, self._trained_count = False, None, 0
        self._requested_states.clear()


def _is_finished(entry: SpecimenRecord) -> bool:
    return entry.is_confirmed and not entry.specimen.ignored and not entry.is_unfinished


def _get_entry_keys(record: ImageRecord) -> tuple[str, ...]:
    return tuple(entry.key for entry in record.entries)


def _load_backbone(model: "Model | None") -> "Model | None":
    """Return `model` with its backbone loaded."""
    from shapefinder.io.backbone_weights import attach_backbone

    return None if model is None else run_to_completion(attach_backbone(model))


def _build_proposer(
    project: Project, frames: Sequence[FrameSource], model: "Model | None"
) -> "ExampleProposer":
    from shapefinder.workflows.examples import build_examples
    from shapefinder.workflows.review import ExampleProposer

    examples, specimen_count = [], 0
    for example in build_examples(build_training_dataset(project, frames)):
        if specimen_count < _MAX_EXAMPLE_COUNT:
            examples.append(example)
            specimen_count += sum(not specimen.ignored for specimen in example.specimens)
    return ExampleProposer(examples, project.scheme, _load_backbone(model))


def _train_steps(project: Project, frames: Sequence[FrameSource]) -> Steps["Model | None"]:
    yield Progress("Getting ready", 0)
    return (yield from _build_proposer(project, frames, None).train_model())
