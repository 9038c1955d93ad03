"""Placement of landmarks, one click at a time."""

import numpy as np
from qtpy.QtCore import QObject

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.runtime.arrays import Array
from shapefinder.plugin.canvas.edits import update_derived_outline
from shapefinder.plugin.canvas.proposals import LandmarkProposer
from shapefinder.plugin.session.state import Session
from shapefinder.project.assignment import find_points_owner
from shapefinder.project.records import ImageRecord, SpecimenRecord

_GAP_SEARCH_MARGIN = 0.25
"""How far outside a specimen's box a click fills its gap during review, as a fraction of its diagonal."""


class LandmarkPlacer(QObject):
    """Determines which landmark of which specimen the next click places.

    Attributes
    ----------
    proposer : LandmarkProposer
        Proposes a specimen's remaining landmarks.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.proposer = LandmarkProposer(session)
        # A specimen with no point is not stored, so skips before its first click are held here.
        self._leading_skips: list[int] = []
        self._leading_skips_frame: FrameSource | None = session.navigation.frame
        session.changed.connect(self._discard_stale_skips)

    @property
    def active_entry(self) -> SpecimenRecord | None:
        """The selected specimen, if it has some landmarks and the next click continues it."""
        entry = self._session.selection.entry
        if entry is None or entry.specimen.landmarks is None:
            return None
        landmark_count = self._session.navigation.landmark_count
        return entry if landmark_count and entry.list_pending_landmarks(landmark_count) else None

    @property
    def next_landmark(self) -> int | None:
        """The index of the landmark that the next click places; None if the scheme has no landmarks."""
        entry = self.active_entry or SpecimenRecord()
        pending = entry.list_pending_landmarks(self._session.navigation.landmark_count)
        pending = [index for index in pending if index not in self._leading_skips] or pending
        anchors = [index for index in self.proposer.list_anchor_landmarks() if index in pending]
        return next(iter(anchors + pending), None)

    def is_near_active_entry(self, point: Array) -> bool:
        """Return whether (2,) `point` lies on or close to `active_entry`."""
        if (entry := self.active_entry) is None:
            return False
        low, high = np.reshape(entry.specimen.bounds, (2, 2))
        margin = _GAP_SEARCH_MARGIN * np.linalg.norm(high - low)
        return bool(((point >= low - margin) & (point <= high + margin)).all())

    def place_landmark(self, point: Array | None) -> None:
        """Place the next landmark at (2,) `point`, in image pixels; with None, skip it."""
        session, index, entry = self._session, self.next_landmark, self.active_entry
        if index is None:
            text = "Press Define landmarks first, to set which points each specimen has."
            session.status.show_status(text, is_error=True)
            return
        if entry is None:
            if point is None:
                self._leading_skips.append(index)
                session.notify_changed()
                return
            entry = find_points_owner(session.navigation.record, point[None])
        scheme = session.navigation.scheme
        skipped, self._leading_skips = self._leading_skips, []

        def add_point(record: ImageRecord) -> ImageRecord:
            before = after = record.get_entry(entry.key) or entry
            for skipped_index in skipped:
                after = after.with_point(skipped_index, None, len(scheme.names))
            after = after.with_point(index, point, len(scheme.names))
            return record.with_entry(update_derived_outline(before, after, scheme))

        session.status.clear()
        session.selection.select_entry(entry.key)
        session.history.edit_record(add_point)
        self.proposer.propose_if_automatic()

    def _discard_stale_skips(self) -> None:
        frame = self._session.navigation.frame
        if self._leading_skips_frame is not frame or self.active_entry:
            self._leading_skips, self._leading_skips_frame = [], frame
