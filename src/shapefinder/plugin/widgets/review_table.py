"""The table of the open photos' specimens, with a row for each photo that has no detection."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableView

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.specimen import Detection, ReviewStatus
from shapefinder.plugin.colours import RED
from shapefinder.plugin.session.record_cache import RecordCache
from shapefinder.plugin.session.state import Session
from shapefinder.project.clip_database import Position
from shapefinder.project.clips import ProjectClip, get_slot_key
from shapefinder.project.records import ImageRecord, SpecimenRecord

_COLUMN_TOOLTIPS = {
    "Photo": "The photo that it is on.",
    "Score": "The probability that the detection is a real specimen.",
    "Uncertainty": "The expected error of its landmarks, or else its outline, in % of its length.\n"
    "For a link of a track, the probability that it joins two different animals.",
    "Review": "Manual, corrected, accepted or unreviewed. Red rows are the most likely to be wrong.",
}
_WIDEST_TEXTS = ("Score", "Uncertainty", "no detection")
_CELL_PADDING, _ROW_PADDING, _MIN_HEIGHT = 18, 6, 130
_UNCERTAINTY_WEIGHT = 10
"""In the sort order, an uncertainty of 1% of the length counts as much as a score that is lower by 0.1."""

_SortKey = tuple[bool, bool, bool, float]


class ReviewRow(NamedTuple):
    """A specimen and its frame. `entry` is None for a searched frame that has no specimen and is not done."""

    frame: FrameSource
    entry: SpecimenRecord | None

    @property
    def detection(self) -> Detection | None:
        """The specimen, if a model detected it."""
        return self.entry.specimen if self.entry and isinstance(self.entry.specimen, Detection) else None

    @property
    def needs_review(self) -> bool:
        """Whether the row is in the review queue."""
        return self.entry is None or not (self.entry.is_confirmed or self.entry.specimen.ignored)

    @property
    def review_text(self) -> str:
        """The text of the Review column."""
        if self.entry is None:
            return "no detection"
        if self.entry.specimen.ignored:
            return "excluded"
        return "unfinished" if self.entry.is_unfinished else str(self.entry.review)

    @property
    def is_doubtful(self) -> bool:
        """Whether the row is among the likeliest to be wrong."""
        return self.needs_review and self.detection is not None and self.detection.doubtful

    @property
    def cells(self) -> tuple[str, ...]:
        """The text of each column."""
        detection = self.detection
        return (
            self.frame.label,
            f"{detection.score:.2f}" if detection else "",
            f"{detection.doubt:.2%}" if detection and detection.doubt else "",
            self.review_text,
        )


class ClipRow(NamedTuple):
    """A doubtful prediction of a run on a clip, whose other predictions are too many to list.

    Attributes
    ----------
    frame : FrameSource
    clip : ProjectClip
    position : Position
    track : int or None
        The edited number of its track.
    is_link : bool
        Whether the doubt concerns the animal's identity, as opposed to its shape.
    """

    frame: FrameSource
    clip: ProjectClip
    position: Position
    track: int | None
    is_link: bool
    is_doubtful: bool = True

    @property
    def cells(self) -> tuple[str, ...]:
        """The text of each column."""
        position = self.position
        if self.is_link:
            return self.frame.label, "", f"{position.link_doubt:.0%}", f"link of {self.track}"
        return (
            self.frame.label,
            f"{position.score:.2f}",
            f"{position.doubt:.2%}",
            str(ReviewStatus.UNREVIEWED),
        )

    def find_entry(self, session: Session) -> SpecimenRecord | None:
        """Return the row's entry. Its frame must be the current one."""
        if self.track is None:
            return session.navigation.record.get_entry(get_slot_key(self.position.slot))
        return session.selection.find_track_entry(self.track)


TableRow = ReviewRow | ClipRow


def list_clip_rows(session: Session) -> list[ClipRow]:
    """Return the doubtful links and then shapes of the current clip, or else of the first that has any."""
    navigation, min_score = session.navigation, session.selection.min_score
    if (project := navigation.project) is None:
        return []
    current = [navigation.timeline.project_clip] if navigation.timeline else []
    for clip in (*current, *project.clips.list_clips()):
        state = clip.state
        rows = [
            ClipRow(frame, clip, position, track, is_link)
            for is_link, queue in ((True, state.doubtful_links), (False, state.doubtful_shapes))
            for position, track in queue
            if position.score >= min_score
            and (frame := navigation.get_frame(clip.clip.frames[position.frame].key))
            # The specimens of a frame that has a record file are `ReviewRow`s.
            and (is_link or project.get_cached_record(frame.key) is None)
        ]
        if rows:
            return rows
    return []


class SpecimenRows(NamedTuple):
    """The rows of all open frames that have a record file.

    Attributes
    ----------
    rows : sequence of ReviewRow
        Unreviewed detections come first, the least certain at the top; then frames with no detection,
        reviewed detections and manual specimens.
    queue_length : int
        The number of rows, from the first, that need review.
    empty_count : int
        The number of those that are frames with no detection.
    """

    rows: Sequence[ReviewRow]
    queue_length: int
    empty_count: int

    @property
    def unreviewed_count(self) -> int:
        """The number of unreviewed detections."""
        return self.queue_length - self.empty_count


_KeyedRows = list[tuple[_SortKey, ReviewRow]]


def create_row_cache(session: Session) -> RecordCache[_KeyedRows, SpecimenRows]:
    """Return the source of the current `SpecimenRows`."""
    return RecordCache(session, _list_frame_rows, _merge_rows)


def _list_frame_rows(frame: FrameSource, record: ImageRecord, min_score: float) -> _KeyedRows:
    rows = [ReviewRow(frame, entry) for entry in record.entries if entry.is_visible(min_score)]
    if record.searched and not record.complete and not rows:
        rows = [ReviewRow(frame, None)]
    return [(_get_sort_key(row), row) for row in rows]


def _merge_rows(rows_by_frame: Sequence[_KeyedRows]) -> SpecimenRows:
    rows = [row for _, row in sorted(chain.from_iterable(rows_by_frame), key=itemgetter(0))]
    queue_length = bisect_left(rows, True, key=lambda row: not row.needs_review)
    return SpecimenRows(rows, queue_length, sum(row.entry is None for row in rows))


def _get_sort_key(row: ReviewRow) -> _SortKey:
    if (detection := row.detection) is None:
        return not row.needs_review, row.entry is None or row.entry.review is ReviewStatus.MANUAL, True, 1
    certainty = detection.score - _UNCERTAINTY_WEIGHT * detection.doubt
    return not row.needs_review, False, not detection.doubtful, certainty


class _ReviewModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[TableRow] = []

    def set_rows(self, rows: Sequence[TableRow]) -> None:
        if rows != self.rows:
            self.beginResetModel()
            self.rows = rows
            self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(_COLUMN_TOOLTIPS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        title, tooltip = list(_COLUMN_TOOLTIPS.items())[section]
        return {Qt.ItemDataRole.DisplayRole: title, Qt.ItemDataRole.ToolTipRole: tooltip}.get(
            Qt.ItemDataRole(role)
        )

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        row = self.rows[index.row()]
        if role == Qt.ItemDataRole.ForegroundRole and row.is_doubtful:
            return QColor(RED)
        return row.cells[index.column()] if role == Qt.ItemDataRole.DisplayRole else None


class ReviewTable(QTableView):
    """Displays `TableRow`s. It never takes the keyboard focus from the canvas."""

    def __init__(self) -> None:
        super().__init__()
        self._model = _ReviewModel()
        self.setModel(self._model)
        self.setToolTip("Least certain first. Click a row to see that specimen.")
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setTextElideMode(Qt.TextElideMode.ElideLeft)
        self.setWordWrap(False)
        self.setMinimumHeight(_MIN_HEIGHT)
        column_header, row_header = self.horizontalHeader(), self.verticalHeader()
        assert column_header is not None and row_header is not None
        row_header.hide()
        row_header.setDefaultSectionSize(self.fontMetrics().height() + _ROW_PADDING)
        column_header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for section, text in enumerate(_WIDEST_TEXTS, 1):
            column_header.resizeSection(section, self.fontMetrics().horizontalAdvance(text) + _CELL_PADDING)

    @property
    def rows(self) -> Sequence[TableRow]:
        """The displayed rows."""
        return self._model.rows

    def set_rows(self, rows: Sequence[TableRow], selected: TableRow | None) -> None:
        """Display `rows`, and highlight `selected`, which is one of them or None."""
        self._model.set_rows(rows)
        if selected is None:
            self.clearSelection()
        else:
            self.selectRow(rows.index(selected))
