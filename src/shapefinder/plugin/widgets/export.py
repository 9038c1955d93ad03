"""Export of the open photos' specimens."""

from collections.abc import Sequence
from pathlib import Path

from shapefinder.io.annotations import OUTPUT_FORMATS
from shapefinder.io.discovery import OVERLAY_SUFFIX, VIDEO_SUFFIXES, get_image_stem, get_unsupported_reason
from shapefinder.io.formats.registry import FileFormat
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import (
    Button,
    Panel,
    create_check_box,
    create_combo_box,
    create_row,
    set_column_layout,
)
from shapefinder.plugin.widgets.dialogs import ask_directory, ask_save_path, get_start_directory
from shapefinder.workflows.export_formats import EXPORT_FORMATS, STREAMED_FORMAT_NAMES
from shapefinder.workflows.project_tasks import export_project

_TRACK_FORMATS = sorted(
    EXPORT_FORMATS, key=lambda output_format: output_format.name not in STREAMED_FORMAT_NAMES
)
"""With tracks, the formats that hold them come first."""


class ExportControls(Panel):
    """Exports the annotated specimens, and the detections that reach the minimum score."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._formats: Sequence[FileFormat] = ()
        self.format_list = create_combo_box("The file format to write.")
        self._show_formats(OUTPUT_FORMATS)
        self.export_button = Button(
            session, "Export…", "Write the specimens of all open photos.", self._export
        )
        self.reviewed_only_check_box = create_check_box(
            "Leave out unreviewed detections", "Export only manual, corrected and accepted specimens."
        )
        format_row = create_row(self.format_list, self.export_button, stretch_index=0)
        set_column_layout(self, format_row, self.reviewed_only_check_box)

    def refresh(self) -> None:
        project = self.session.navigation.project
        has_entries = project is not None and (
            any(record.entries for _, record in self.session.navigation.list_records())
            or any(clip.state.position_count for clip in project.clips.list_clips())
        )
        has_tracks = project is not None and any(clip.is_tracked for clip in project.clips.list_clips())
        self._show_formats(_TRACK_FORMATS if has_tracks else OUTPUT_FORMATS)
        no_entries = "" if has_entries else "Annotate or detect some specimens first."
        self.export_button.set_disabled_reason(self.session.task.busy_reason or no_entries)

    def _show_formats(self, formats: Sequence[FileFormat]) -> None:
        if formats is not self._formats:
            self._formats = formats
            self.format_list.clear()
            self.format_list.addItems([output_format.title for output_format in formats])

    def _suggest_path(self, directory: Path, output_format: FileFormat) -> Path:
        """Return a path that the next opening of `directory` does not list as an image."""
        frame, path = self.session.navigation.frame, directory / f"results{output_format.suffixes[0]}"
        if path.suffix in VIDEO_SUFFIXES and frame and frame.path:
            return path.with_stem(f"{get_image_stem(frame.path)}{OVERLAY_SUFFIX}")
        return directory.parent / path.name if get_unsupported_reason(path) else path

    def _export(self) -> None:
        session, output_format = self.session, self._formats[self.format_list.currentIndex()]
        project, directory = session.navigation.project, get_start_directory(session)
        assert project is not None
        if output_format.accepts_directory:
            path = ask_directory(self, "Output directory", directory.parent)
        else:
            path = ask_save_path(self, output_format.title, self._suggest_path(directory, output_format))
        if path is not None:
            steps = export_project(
                project,
                session.navigation.frames,
                path,
                output_format.name,
                min_score=session.selection.min_score,
                reviewed_only=self.reviewed_only_check_box.isChecked(),
            )
            session.task.start("Exporting", steps, session.status.show_lines)
