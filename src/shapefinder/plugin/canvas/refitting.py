"""Corrections in which the model fits a specimen again, off the GUI thread."""

from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from qtpy.QtCore import QObject

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.specimen import Detection
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.progress import Progress, Steps, run_to_completion
from shapefinder.plugin.canvas.edits import update_derived_outline
from shapefinder.plugin.canvas.predictions import add_prediction, create_prediction
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import LatestRequest, create_debounce_timer
from shapefinder.project.importing import adopt_scheme
from shapefinder.project.records import ImageRecord, LandmarkOrigin, SpecimenRecord
from shapefinder.workflows.project_tasks import convert_to_project_scheme

if TYPE_CHECKING:
    from shapefinder.core.models.model import Model
    from shapefinder.workflows.review import PhotoContext

_FITTING = "Fitting"
_FIXED_ORIGINS = (LandmarkOrigin.PLACED, LandmarkOrigin.CORRECTED)
_PREPARATION_DELAY_MILLISECONDS = 400
"""How long a specimen stays selected before its refit is prepared, so that browsing computes nothing."""


class _PendingRefit(NamedTuple):
    """The `entry` after an edit, its (k, 2) `previous` landmarks, and the edit's `undo_step`."""

    frame: FrameSource
    entry: SpecimenRecord
    previous: Array
    undo_step: object


class Refitter(QObject):
    """Refits the untouched landmarks after an edit, replaces a detection's fit, or detects at a point.

    Parameters
    ----------
    session : Session
    get_model : callable
        Returns the model that refits landmarks, or None.
    """

    def __init__(self, session: Session, get_model: Callable[[], "Model | None"]) -> None:
        super().__init__()
        self._session, self._get_model = session, get_model
        self._is_enabled = True
        self._pending: _PendingRefit | None = None
        # A `PhotoContext` holds caches that one thread at a time may use.
        self._context_lock = Lock()
        self._cached_context: tuple[Model, FrameSource, PhotoContext] | None = None
        self._request = LatestRequest()
        self._request.succeeded.connect(self._apply_refit)
        self._request.failed.connect(self._on_refit_failed)
        # Its errors are ignored, as the refit meets and reports them again.
        self._preparation = LatestRequest()
        self._preparation_timer = create_debounce_timer(self._prepare_selected_entry, self)
        session.selection.changed.connect(self._schedule_preparation)

    @property
    def is_enabled(self) -> bool:
        """Whether moving a landmark refits the untouched ones."""
        return self._is_enabled

    @property
    def is_refitting(self) -> bool:
        """Whether the result of a refit is outstanding."""
        return self._pending is not None

    def set_enabled(self, is_enabled: bool) -> None:
        """Set `is_enabled`."""
        self._is_enabled = is_enabled
        self._session.notify_changed()

    def prepare_refit(self, entry: SpecimenRecord) -> None:
        """Start to compute the features that a refit of the current frame's `entry` would wait for."""
        frame, model = self._session.navigation.frame, self._get_refit_model(entry)
        if frame is not None and model is not None:
            self._preparation.submit(partial(self._compute_features, model, frame, entry))

    def refit_after_edit(self, before: ImageRecord) -> None:
        """Refit the selected specimen's predicted landmarks, if the last edit moved or placed another.

        Parameters
        ----------
        before : ImageRecord
            The current frame's record before that edit.
        """
        session = self._session
        frame, entry = session.navigation.frame, session.selection.entry
        old_entry = before.get_entry(session.selection.key)
        if frame is None or entry is None or old_entry is None:
            return
        previous, landmarks = old_entry.specimen.landmarks, entry.specimen.landmarks
        model = self._get_refit_model(entry)
        if previous is None or landmarks is None or model is None:
            return
        is_fixed = np.array([origin in _FIXED_ORIGINS for origin in entry.origins])
        if np.array_equal(previous[is_fixed], landmarks[is_fixed]):
            return
        if self._pending and _has_same_landmarks(self._pending.entry, old_entry):
            previous = self._pending.previous  # This refit supersedes that one, and covers its move too.
        self._pending = _PendingRefit(frame, entry, previous, session.history.last_step)
        self._request.submit(partial(self._compute_refit, model, self._pending, is_fixed))

    def replace_fit(self, is_flipped: bool, model: "Model | None" = None) -> None:
        """Fit the selected detection anew, facing the other way if `is_flipped`. It becomes unreviewed.

        `model` is by default the active model.
        """
        session, model = self._session, model or self._session.active_model.model
        frame, entry = session.navigation.frame, session.selection.entry
        if model is None or frame is None or entry is None:
            return

        def fit(context: "PhotoContext") -> Detection:
            from shapefinder.workflows.review import flip_specimen, place_all_landmarks

            return (flip_specimen if is_flipped else place_all_landmarks)(context, entry.specimen)

        def save(record: ImageRecord, prediction: SpecimenRecord) -> tuple[ImageRecord, str]:
            stored = record.get_entry(entry.key)
            if stored and stored.status is entry.status and _has_same_landmarks(stored, entry):
                record = record.with_entry(prediction.with_identity_of(stored))
            return record, entry.key

        self._start_fit(model, frame, fit, save)

    def detect_at_point(self, point: Array) -> None:
        """Add the best fit around (2,) `point`, in image pixels, as an unreviewed detection."""
        model, frame = self._session.active_model.model, self._session.navigation.frame
        if model is None or frame is None:
            return

        def fit(context: "PhotoContext") -> Detection:
            from shapefinder.workflows.review import detect_at_point

            return detect_at_point(context, point)

        self._start_fit(
            model, frame, fit, partial(add_prediction, min_score=self._session.selection.min_score)
        )

    def _get_refit_model(self, entry: SpecimenRecord) -> "Model | None":
        """Return the model that refits `entry` after a drag, or None if nothing does."""
        # An annotation file does not record which of its points a person moved.
        if not self._is_enabled or entry.imported or LandmarkOrigin.PREDICTED not in entry.origins:
            return None
        model = self._get_model()
        return model if model is not None and model.has_landmarks else None

    def _schedule_preparation(self) -> None:
        self._preparation_timer.start(_PREPARATION_DELAY_MILLISECONDS)

    def _prepare_selected_entry(self) -> None:
        if (entry := self._session.selection.entry) and not self._session.task.is_running:
            self.prepare_refit(entry)

    def _compute_features(self, model: "Model", frame: FrameSource, entry: SpecimenRecord) -> None:
        from shapefinder.workflows.review import prepare_refit

        with self._context_lock:
            if frame is self._session.navigation.frame:
                prepare_refit(self._load_context(model, frame), entry.specimen)

    def _start_fit(
        self,
        model: "Model",
        frame: FrameSource,
        fit: Callable[["PhotoContext"], Detection],
        save: Callable[[ImageRecord, SpecimenRecord], tuple[ImageRecord, str]],
    ) -> None:
        """Run `fit` as a task. `save` returns the record with the result, and the key to select."""
        session, project = self._session, self._session.navigation.project
        assert project is not None

        def run_steps() -> Steps[Detection]:
            yield Progress(_FITTING, 0)
            if model.has_landmarks or model.scheme.curves:
                adopt_scheme(project, model.scheme, "The model")
            with self._context_lock:
                return fit(self._load_context(model, frame))

        def save_detection(detection: Detection) -> None:
            if project is not session.navigation.project:
                return
            (detection,) = convert_to_project_scheme(project, model, [detection])
            prediction = create_prediction(detection, session.selection.min_score)

            def change_record(record: ImageRecord) -> ImageRecord:
                changed, key = save(record, prediction)
                if frame is session.navigation.frame:
                    session.selection.select_entry(key)
                if changed is record:
                    session.status.show_status("That specimen is already annotated, so nothing was changed.")
                else:
                    session.status.show_status("Check the new fit. A accepts it; Ctrl+Z undoes it.")
                return changed

            session.history.edit_record(change_record, frame)

        session.status.clear()
        session.task.start(_FITTING, run_steps(), save_detection)

    def _load_context(self, model: "Model", frame: FrameSource) -> "PhotoContext":
        """Return the context of `model` and `frame`. The caller holds `_context_lock`."""
        from shapefinder.io.backbone_weights import attach_backbone
        from shapefinder.workflows.review import PhotoContext

        cached = self._cached_context
        if cached is None or cached[0] is not model or cached[1] is not frame:
            context = PhotoContext(run_to_completion(attach_backbone(model)), frame.load())
            cached = self._cached_context = model, frame, context
        return cached[2]

    def _compute_refit(self, model: "Model", pending: _PendingRefit, is_fixed: Array) -> Array:
        from shapefinder.workflows.review import refit_landmarks

        with self._context_lock:
            context = self._load_context(model, pending.frame)
            return refit_landmarks(context, pending.entry.specimen, is_fixed, pending.previous)

    def _apply_refit(self, landmarks: Array) -> None:
        session, pending, self._pending = self._session, self._pending, None
        # After an undo, an acceptance or a change of photo, points would move unexpectedly or unseen.
        if pending is None or pending.frame is not session.navigation.frame:
            return
        if pending.undo_step is not session.history.last_step:
            return
        scheme = session.navigation.scheme

        def move_landmarks(record: ImageRecord) -> ImageRecord:
            entry = record.get_entry(pending.entry.key)
            if entry is None or entry.specimen.landmarks is None:
                return record
            if not _has_same_landmarks(entry, pending.entry):
                return record
            is_predicted = np.array([origin is LandmarkOrigin.PREDICTED for origin in entry.origins])
            is_moved = is_predicted & np.isfinite(landmarks).all(axis=1)
            points = np.where(is_moved[:, None], landmarks, entry.specimen.landmarks)
            return record.with_entry(
                update_derived_outline(entry, entry.with_geometry(landmarks=points), scheme)
            )

        session.history.amend_last_step(move_landmarks)

    def _on_refit_failed(self, error: BaseException) -> None:
        self._pending = None
        self._session.status.show_error(error)


def _has_same_landmarks(first: SpecimenRecord, second: SpecimenRecord) -> bool:
    first_points, second_points = first.specimen.landmarks, second.specimen.landmarks
    if first_points is None or second_points is None:
        return first_points is second_points
    return np.array_equal(first_points, second_points, equal_nan=True)
