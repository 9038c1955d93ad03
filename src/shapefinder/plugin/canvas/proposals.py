"""Proposal of a specimen's remaining landmarks from its first few."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
from qtpy.QtCore import QObject

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.parameters import MIN_SPECIMEN_COUNT
from shapefinder.core.data.specimen import drop_missing_points
from shapefinder.core.morphometrics.shape_prior import ShapePrior, fit_shape_prior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import LatestRequest
from shapefinder.project.records import ImageRecord

_MAX_PRIOR_SHAPES = 60
_MIN_PLACED_LANDMARKS = 2


class LandmarkProposer(QObject):
    """Fits landmarks to the image if the active model has them; otherwise imputes them from a shape prior.

    In automatic mode, three well-separated anchor landmarks are requested first, and the others are
    proposed as soon as those are placed.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._is_automatic = False
        self._shapes: list[Array] = []
        self._prior: ShapePrior | None = None
        self._request = LatestRequest()
        self._request.succeeded.connect(self._apply_proposal)
        self._request.failed.connect(session.status.show_error)

    @property
    def template(self) -> Array | None:
        """The (landmarks, 2) mean of the finished specimens; None if there is none."""
        prior = self._update_prior()
        return prior.template if prior else next(iter(self._shapes), None)

    @property
    def is_available(self) -> bool:
        """Whether there is a model, or enough finished specimens, to propose from."""
        if self._has_matching_model():
            return True
        return self._update_prior() is not None and len(self._shapes) >= MIN_SPECIMEN_COUNT

    @property
    def disabled_reason(self) -> str:
        """Why nothing can be proposed for the selected specimen; empty if something can."""
        if not self.is_available:
            return f"Finish {MIN_SPECIMEN_COUNT} specimens first: proposals are based on their mean shape."
        entry = self._session.selection.entry
        points = entry.specimen.landmarks if entry else None
        if entry is None or points is None or len(drop_missing_points(points)) < _MIN_PLACED_LANDMARKS:
            return "Place two or three of the specimen's landmarks first."
        return "" if entry.is_unfinished else "This specimen has no landmark left to propose."

    def set_automatic(self, is_automatic: bool) -> None:
        """Switch automatic mode on or off."""
        self._is_automatic = is_automatic
        self._session.notify_changed()

    def list_anchor_landmarks(self) -> list[int]:
        """Return the indices of the landmarks to request first; none unless in automatic mode."""
        template = self.template if self._is_automatic and self.is_available else None
        return [] if template is None else _select_anchors(template)

    def propose_if_automatic(self) -> None:
        """Call `propose_landmarks` in automatic mode, once every anchor landmark is placed or skipped."""
        entry, anchors = self._session.selection.entry, self.list_anchor_landmarks()
        if (
            entry
            and anchors
            and not self.disabled_reason
            and set(anchors).isdisjoint(entry.list_pending_landmarks(0))
        ):
            self.propose_landmarks()

    def propose_landmarks(self) -> None:
        """Fill in the selected specimen's pending landmarks, in the background."""
        session, prior = self._session, self._update_prior()
        entry, frame = session.selection.entry, session.navigation.frame
        model = session.active_model.model if self._has_matching_model() else None
        if entry is None or frame is None or (placed := entry.specimen.landmarks) is None:
            return

        def compute_proposal() -> tuple[FrameSource, str, Array]:
            if model is None:
                assert prior is not None
                return frame, entry.key, prior.impute_missing(placed)
            from shapefinder.core.inference.completion import complete_landmarks
            from shapefinder.io.backbone_weights import attach_backbone

            loaded_model = run_to_completion(attach_backbone(model))
            return frame, entry.key, complete_landmarks(loaded_model, frame.load(), placed)

        self._request.submit(compute_proposal)

    def _apply_proposal(self, result: tuple[FrameSource, str, Array]) -> None:
        frame, key, points = result
        if frame in self._session.navigation.frames:
            self._session.status.show_status("The magenta points are proposals. Drag any that is misplaced.")
            self._session.history.edit_record(partial(_add_proposal, key=key, points=points), frame)

    def _has_matching_model(self) -> bool:
        model, landmark_count = self._session.active_model.model, self._session.navigation.landmark_count
        return model is not None and model.has_landmarks and len(model.scheme.names) == landmark_count

    def _update_prior(self) -> ShapePrior | None:
        """Return the prior of the finished specimens, refitting it only if they have changed."""
        navigation = self._session.navigation
        records = navigation.project.list_records() if navigation.project else []
        shapes = _list_finished_shapes(records, navigation.landmark_count)
        if [*map(id, shapes)] != [*map(id, self._shapes)]:
            self._shapes = shapes
            try:
                self._prior = fit_shape_prior(np.array(shapes)) if len(shapes) > 1 else None
            except ShapefinderError:
                self._prior = None  # For example, one landmark is missing from every specimen so far.
        return self._prior


def _add_proposal(record: ImageRecord, key: str, points: Array) -> ImageRecord:
    entry = record.get_entry(key)
    return record.with_entry(entry.with_proposal(points)) if entry else record


def _select_anchors(template: Array) -> list[int]:
    """Return the landmarks that best constrain a pose: the two ends, and the farthest from their axis."""
    distances = np.linalg.norm(template[:, None] - template, axis=2)
    first, last = sorted(int(index) for index in np.unravel_index(distances.argmax(), distances.shape))
    axis = template[last] - template[first]
    axis_offsets = abs((template - template[first]) @ [axis[1], -axis[0]])
    return list(dict.fromkeys([first, last, int(axis_offsets.argmax())]))


def _list_finished_shapes(records: Sequence[ImageRecord], landmark_count: int) -> list[Array]:
    entries = (entry for record in records for entry in record.entries)
    shapes = (
        entry.finished_landmarks for entry in entries if entry.is_confirmed and not entry.specimen.ignored
    )
    matching_shapes = (shape for shape in shapes if shape is not None and len(shape) == landmark_count)
    return list(islice(matching_shapes, _MAX_PRIOR_SHAPES))
