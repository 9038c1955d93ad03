"""Edits of the project, with undo and redo."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from qtpy.QtCore import QObject, Signal

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import Scale
from shapefinder.plugin.session.navigation import Navigation
from shapefinder.plugin.session.selection import Selection
from shapefinder.plugin.session.status import StatusMessage
from shapefinder.project.attributes import AttributeSources
from shapefinder.project.clip_writer import add_track_edit, edit_tracks, remove_track_edit
from shapefinder.project.clips import ProjectClip
from shapefinder.project.frames import RecordEdit, edit_record
from shapefinder.project.records import ImageRecord, SpecimenRecord, Status
from shapefinder.project.store import Project
from shapefinder.project.track_edits import TrackEdit, TrackEditor


class _DefaultScaleEdit(NamedTuple):
    before: Scale | None
    after: Scale | None


class _AttributeSourcesEdit(NamedTuple):
    before: AttributeSources
    after: AttributeSources


class _TrackChange(NamedTuple):
    """An `edit` of the tracks of `clip` that was added or removed, and the `frame` on which it was made."""

    clip: ProjectClip
    edit: TrackEdit
    is_added: bool
    frame: FrameSource


_Edit = RecordEdit | _TrackChange | _DefaultScaleEdit | _AttributeSourcesEdit
_UndoStep = list[_Edit]


class EditHistory(QObject):
    """Saves each edit to the project at once, and keeps the undo and redo stacks.

    An edit that cannot be saved is reported in the status message, and changes nothing.
    `changed` is emitted after each edit, undo and redo.
    """

    changed = Signal()

    def __init__(self, navigation: Navigation, selection: Selection, status: StatusMessage) -> None:
        super().__init__()
        self._navigation, self._selection, self._status = navigation, selection, status
        self._undo_stack: list[_UndoStep] = []
        self._redo_stack: list[_UndoStep] = []
        self._open_group: _UndoStep | None = None
        navigation.edits_invalidated.connect(self._clear)

    @property
    def can_undo(self) -> bool:
        """Whether the undo stack holds a step."""
        return bool(self._undo_stack)

    @property
    def can_redo(self) -> bool:
        """Whether the redo stack holds a step."""
        return bool(self._redo_stack)

    @property
    def last_step(self) -> object:
        """The step that `undo` would revert, for comparison by identity; None if there is none."""
        return self._undo_stack[-1] if self._undo_stack else None

    def edit_record(
        self, change: Callable[[ImageRecord], ImageRecord], frame: FrameSource | None = None
    ) -> None:
        """Change and save one record.

        Parameters
        ----------
        change : callable
            Maps the stored record to the new one. Returning its argument means no edit.
        frame : FrameSource, optional
            The record's frame; by default the current frame.
        """
        project, frame = self._navigation.project, frame or self._navigation.frame
        if project is None or frame is None:
            return
        self._navigation.reload_record()
        with self._status.catch_errors():
            before, after = edit_record(
                project, frame, lambda record: _assign_default_category(project, record, change(record))
            )
            self.push_edits([] if after is before else [RecordEdit(frame, before, after)])

    def edit_entry(self, key: str | None, change: Callable[[SpecimenRecord], SpecimenRecord]) -> None:
        """Apply `change` to the current frame's entry `key`, unless that entry no longer exists."""

        def change_record(record: ImageRecord) -> ImageRecord:
            entry = record.get_entry(key)
            if entry is None:
                return record
            changed = change(entry)
            return record.without_entry(entry.key) if changed.is_empty else record.with_entry(changed)

        self.edit_record(change_record)

    def amend_last_step(self, change: Callable[[ImageRecord], ImageRecord]) -> None:
        """Apply `change` to the current frame's record, as part of `last_step`."""
        self._open_group = self._undo_stack[-1] if self._undo_stack else None
        try:
            self.edit_record(change)
        finally:
            self._open_group = None

    def edit_tracks(self, build_edit: Callable[[TrackEditor], TrackEdit]) -> None:
        """Save the edit that `build_edit` makes of the current clip's tracks, or raise ShapefinderError."""
        project, frame, location = self._navigation.project, self._navigation.frame, self._navigation.timeline
        if project and frame and location:
            edit = edit_tracks(project, location.project_clip, build_edit)
            self.push_edits([_TrackChange(location.project_clip, edit, True, frame)])

    def set_default_scale(self, scale: Scale | None) -> None:
        """Set the project's scale for photos that have none of their own; with None, remove it."""
        if (project := self._navigation.project) is not None:
            before = project.settings.scale
            project.set_scale(scale)
            self.push_edits([_DefaultScaleEdit(before, scale)])

    def set_attribute_sources(self, sources: AttributeSources) -> None:
        """Set where the attributes of the project's specimens come from."""
        project = self._navigation.project
        if project is not None and (before := project.settings.attribute_sources) != sources:
            project.set_attribute_sources(sources)
            self.push_edits([_AttributeSourcesEdit(before, sources)])

    def push_edits(self, edits: Sequence[_Edit]) -> None:
        """Record `edits`, which are already saved, as one undo step."""
        self._navigation.reload_record()
        if self._open_group is not None:
            self._open_group += edits
        elif edits:
            self._undo_stack.append(list(edits))
            self._redo_stack.clear()
        self.changed.emit()

    @contextmanager
    def group_edits(self) -> Iterator[None]:
        """Make all edits in the block one undo step."""
        outer_group, edits = self._open_group, _UndoStep()
        self._open_group = edits
        try:
            yield
        finally:
            self._open_group = outer_group
            self.push_edits(edits)

    def undo(self) -> None:
        """Revert the last step, and show the specimen that it concerned."""
        self._revert_last_step(self._undo_stack, self._redo_stack)

    def redo(self) -> None:
        """Revert the last undo."""
        self._revert_last_step(self._redo_stack, self._undo_stack)

    def _clear(self) -> None:
        self._undo_stack.clear()
        self._redo_stack.clear()

    def _revert_last_step(self, source: list[_UndoStep], target: list[_UndoStep]) -> None:
        self._navigation.reload_record()  # Clears the stacks if another window has changed the scheme.
        project = self._navigation.project
        if not source or project is None:
            return
        step, remaining, inverse = list(source[-1]), source[-1], _UndoStep()
        with self._status.catch_errors():
            self._status.clear()
            # After a write error, the edits that are not yet reverted stay on the stack.
            while remaining:
                inverse.append(_revert_edit(project, remaining[-1]))
                remaining.pop()
            source.pop()
        if inverse:
            target.append(inverse)
            self._show_reverted_step(step)
        self.changed.emit()

    def _show_reverted_step(self, step: _UndoStep) -> None:
        edits = [edit for edit in step if isinstance(edit, RecordEdit)]
        self._navigation.reload_record()
        if isinstance(step[0], _TrackChange):
            self._navigation.open_frame(
                self._navigation.get_frame(step[0].frame.key) or self._navigation.frame
            )
        if len({edit.frame.key for edit in edits}) != 1:
            return
        frame, before, after = edits[0]
        self._navigation.open_frame(self._navigation.get_frame(frame.key) or self._navigation.frame)
        changed_keys = [entry.key for entry in before.entries if after.get_entry(entry.key) is not entry]
        if changed_keys:
            self._selection.reveal_entry(changed_keys[0])


def _revert_edit(project: Project, edit: _Edit) -> _Edit:
    """Save the inverse of `edit`, and return it."""
    if isinstance(edit, _DefaultScaleEdit):
        project.set_scale(edit.before)
        return _DefaultScaleEdit(edit.after, edit.before)
    if isinstance(edit, _AttributeSourcesEdit):
        project.set_attribute_sources(edit.before)
        return _AttributeSourcesEdit(edit.after, edit.before)
    if isinstance(edit, _TrackChange):
        (remove_track_edit if edit.is_added else add_track_edit)(project, edit.clip, edit.edit)
        return edit._replace(is_added=not edit.is_added)
    revert = partial(ImageRecord.revert_edit, before=edit.before, after=edit.after)
    return RecordEdit(edit.frame, *project.edit(edit.frame.key, revert))


def _assign_default_category(project: Project, before: ImageRecord, after: ImageRecord) -> ImageRecord:
    """Give newly drawn entries the project's most common category, so that they do not start another."""
    added = [
        entry for entry in after.entries if entry.status is Status.DRAWN and not before.get_entry(entry.key)
    ]
    if not added:
        return after
    entries = (entry for record in project.list_records() for entry in record.entries)
    category_counts = Counter(entry.specimen.category for entry in entries if entry.is_confirmed)
    for entry in added if category_counts else ():
        after = after.with_entry(entry.with_fields(category=category_counts.most_common(1)[0][0]))
    return after
