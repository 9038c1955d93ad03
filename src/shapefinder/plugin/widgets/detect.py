"""The Detect panel: run a model, then review and export its detections."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSlider

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.parameters import Search
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.runtime.progress import Steps
from shapefinder.plugin.canvas.clip_layers import add_clip_layers
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import DETECTING, TRACKING
from shapefinder.plugin.widgets.controls import (
    PANEL_MARGIN,
    Button,
    Panel,
    WrappingLabel,
    create_check_box,
    create_collapsible,
    create_combo_box,
    create_row,
    set_column_layout,
    with_tooltip,
)
from shapefinder.plugin.widgets.dialogs import ask_open_path, get_start_directory
from shapefinder.plugin.widgets.export import ExportControls
from shapefinder.plugin.widgets.review import ReviewPanel
from shapefinder.plugin.widgets.settings_form import SettingsForm
from shapefinder.plugin.widgets.track_controls import TrackingOptions
from shapefinder.project.clips import ProjectClip
from shapefinder.project.frames import list_open_clips
from shapefinder.project.records import ImageRecord
from shapefinder.project.user_data import list_recent_models
from shapefinder.workflows.model_names import describe_model
from shapefinder.workflows.project_clips import ClipRun, detect_in_clips, track_in_project
from shapefinder.workflows.project_tasks import MIN_SAVED_SCORE, detect_in_project

if TYPE_CHECKING:
    from shapefinder.workflows.detect import Batch

_SLIDER_STEPS = 100


class DetectPanel(Panel):
    """A new run replaces the unreviewed detections, and never a specimen that the user has reviewed."""

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self._canvas = context.canvas
        self._listed_model: object = ()
        self.model_list = create_combo_box("Recent models. A model file can also be dropped on the window.")
        self.model_list.setPlaceholderText("None yet")
        self.model_list.activated.connect(self._load_listed_model)
        self.load_button = Button(session, "Load…", "Use a model file.", self._load_model_file)
        self.detect_button = Button(
            session,
            "Detect in this photo",
            "Search the open image.",
            self.detect_in_current_frame,
            is_primary=True,
        )
        self.detect_all_button = Button(
            session,
            "In all photos",
            "Search every photo that is not marked as done.",
            partial(self._detect_in_photos, only_remaining=False),
            is_primary=True,
        )
        self.tracking_options = TrackingOptions(session)
        self.track_button = Button(
            session,
            "Track this clip",
            "Detect and follow the animals in every frame. Your corrections and track edits are kept.",
            partial(self._start_tracking, is_all=False),
            is_primary=True,
        )
        self.track_all_button = Button(
            session,
            "All clips",
            "Track every open clip.",
            partial(self._start_tracking, is_all=True),
            is_primary=True,
        )
        self._detect_row = create_row(self.detect_button, self.detect_all_button)
        self.disabled_label = WrappingLabel()
        self.score_slider = with_tooltip(
            QSlider(Qt.Orientation.Horizontal), "Detections with a lower score are hidden, and not exported."
        )
        self.score_slider.setRange(round(_SLIDER_STEPS * MIN_SAVED_SCORE), _SLIDER_STEPS)
        self.score_slider.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.score_slider.valueChanged.connect(self._set_min_score)
        self._score_label = QLabel()
        self.review = ReviewPanel(context)
        self.export = ExportControls(session)
        self.layers_button = Button(
            session,
            "Copy to layers",
            "Add this clip's outlines and landmarks as ordinary napari layers with a time axis.",
            partial(add_clip_layers, context.viewer, session),
        )
        self._track_row = create_row(
            self.track_button, self.track_all_button, self.layers_button, stretch_index=0
        )
        self.region_button = Button(
            session, "Visible region", "Search only the visible part.", self._detect_in_region
        )
        self.stack_button = Button(
            session,
            "All frames",
            "Search each frame of this stack.",
            self._detect_in_stack,
        )
        self.remaining_button = Button(
            session,
            "Remaining",
            "Search the photos that no run has reached.",
            partial(self._detect_in_photos, only_remaining=True),
        )
        self.boundaries_check_box = create_check_box(
            "Boundary map", "The model's boundary probabilities.", self._update_diagnostics
        )
        self.fragments_check_box = create_check_box(
            "Contour fragments", "The contour that each block of the tree matched.", self._update_diagnostics
        )
        self.search_form = SettingsForm(Search(), excluded_fields=("min_score",))
        self.advanced_section = create_collapsible(
            "Advanced",
            "The photos, sizes and rotations to search, and the evidence for each detection.",
            create_row(self.region_button, self.stack_button, self.remaining_button),
            create_row(self.boundaries_check_box, self.fragments_check_box),
            self.search_form.widget,
            self.tracking_options.form.widget,
        )
        set_column_layout(
            self,
            create_row(QLabel("Model"), self.model_list, self.load_button, stretch_index=1),
            self.tracking_options,
            self._detect_row,
            self._track_row,
            self.disabled_label,
            create_row(self._score_label, self.score_slider, stretch_index=1),
            self.review,
            self.export,
            self.advanced_section,
            margin=PANEL_MARGIN,
        ).setStretchFactor(self.review, 1)
        session.task.progressed.connect(self._on_progress)

    def refresh(self) -> None:
        session, active_model = self.session, self.session.active_model
        no_model = "" if active_model.model else "Train a model first, or load one."
        missing_input = session.navigation.no_frame_reason or no_model
        self.disabled_label.show_text(missing_input)
        navigation, is_tracking = session.navigation, self._refresh_tracking()
        stack_length = (
            len(navigation.frames.get_image_indices(navigation.frame.name)) if navigation.frame else 0
        )
        records = [record for _, record in navigation.list_records()]
        is_all_done = sum(record.complete for record in records) == len(navigation.frames)
        button_reasons = {
            self.detect_button: "",
            self.region_button: "",
            self.track_button: "",
            self.track_all_button: "",
            self.detect_all_button: "Every photo is marked as done." if is_all_done else "",
            self.stack_button: "" if stack_length > 1 else "The open image is not a stack.",
            self.remaining_button: ""
            if self._count_unsearched_frames(records)
            else "Every photo is searched or done.",
        }
        self.remaining_button.setVisible(not is_tracking)
        self.stack_button.setVisible(not is_tracking)
        for button, reason in button_reasons.items():
            button.set_disabled_reason(session.task.busy_reason or missing_input or reason)
        self.score_slider.setValue(round(_SLIDER_STEPS * session.selection.min_score))
        self._score_label.setText(f"Minimum score {session.selection.min_score:.2f}")
        if self._listed_model != (active_model.model, active_model.path):
            self._listed_model = active_model.model, active_model.path
            self._update_model_list()

    def detect_in_current_frame(self, region: Box | None = None) -> None:
        """Search the current frame, or only its `region`, in the background."""
        if (frame := self.session.navigation.frame) is not None:
            self._start_detection([frame], region)

    def _detect_in_region(self) -> None:
        self.detect_in_current_frame(self._canvas.viewport.get_visible_region())

    def _refresh_tracking(self) -> bool:
        """Show the controls of clips only for a clip. Return whether the next run tracks."""
        options, is_timeline = self.tracking_options, self.session.navigation.timeline is not None
        options.refresh()
        clip, is_tracking = options.clip, options.is_tracking
        options.setVisible(clip is not None)
        options.form.widget.setVisible(is_tracking)
        self._detect_row.setVisible(not is_tracking)
        self._track_row.setVisible(is_tracking)
        self.detect_button.setText(f"Detect in this {'frame' if is_timeline else 'photo'}")
        self.detect_all_button.setText(f"In all {'frames' if is_timeline else 'photos'}")
        if clip and is_tracking:
            is_partial = clip.is_tracked and clip.state.searched_count < len(clip.clip.frames)
            is_cancelled = is_partial and not self.session.task.is_running
            self.track_button.setText("Resume tracking" if is_cancelled else "Track this clip")
            clip_count = len(self._list_similar_clips())
            self.track_all_button.setText(f"All {clip_count} clips")
            self.track_all_button.setVisible(clip_count > 1)
            self.layers_button.setVisible(clip.is_tracked)
            self.layers_button.set_disabled_reason(self.session.task.busy_reason)
        return is_tracking

    def _list_open_clips(self) -> list[ProjectClip]:
        navigation = self.session.navigation
        return list_open_clips(navigation.project, navigation.frames) if navigation.project else []

    def _list_similar_clips(self) -> list[ProjectClip]:
        """Return the open clips. Beside a video or stack, numbered files are more likely to be photos."""
        current = self.tracking_options.clip
        return [
            clip for clip in self._list_open_clips() if current and clip.is_numbered == current.is_numbered
        ]

    def _count_unsearched_frames(self, records: Sequence[ImageRecord]) -> int:
        project = self.session.navigation.project
        clip_frame_count = sum(clip.state.searched_count for clip in self._list_open_clips())
        if project and clip_frame_count:
            records = [record for record in records if not project.clips.is_searched(record.key)]
        searched_count = clip_frame_count + sum(record.complete or record.searched for record in records)
        return len(self.session.navigation.frames) - searched_count

    def _detect_in_stack(self) -> None:
        navigation = self.session.navigation
        assert navigation.frame is not None
        indices = navigation.frames.get_image_indices(navigation.frame.name)
        self._detect_in_frames(navigation.frames[indices.start : indices.stop])

    def _detect_in_photos(self, only_remaining: bool) -> None:
        def is_skipped(record: ImageRecord) -> bool:
            return record.complete or (only_remaining and record.searched)

        self._detect_in_frames(self.session.navigation.frames, is_skipped, only_remaining)

    def _detect_in_frames(
        self,
        frames: Sequence[FrameSource],
        is_skipped: Callable[[ImageRecord], bool] = lambda _: False,
        only_remaining: bool = False,
    ) -> None:
        """Search whole images. `is_skipped` does not apply to clips that save to their database."""
        session, project = self.session, self.session.navigation.project
        assert project is not None and session.active_model.model is not None
        names = {frame.name for frame in frames}
        clips = [
            clip
            for clip in self._list_open_clips()
            if clip.needs_database and clip.clip.frames[0].name in names
        ]
        names -= {frame.name for clip in clips for frame in clip.clip.frames}
        skipped_keys = {record.key for record in project.list_records() if is_skipped(record)}
        photos = [frame for frame in frames if frame.name in names and frame.key not in skipped_keys]
        if not clips:
            self._start_detection(photos)
            return
        search = replace(self.search_form.get_values(), min_score=MIN_SAVED_SCORE)
        model, open_frames = session.active_model.model, session.navigation.frames

        def run_steps() -> Steps[ClipRun]:
            run = yield from detect_in_clips(project, open_frames, clips, model, search, only_remaining)
            if not photos:
                return run
            batch = yield from detect_in_project(project, photos, model, search)
            return ClipRun([*run.lines, *batch.summary(min_score)], [*run.failures, *batch.failures])

        min_score = session.selection.min_score
        session.status.clear()
        session.task.start(DETECTING, run_steps(), partial(_show_clip_summary, session))

    def _start_detection(self, frames: Sequence[FrameSource], region: Box | None = None) -> None:
        session = self.session
        project, model = session.navigation.project, session.active_model.model
        assert project is not None and model is not None
        search = replace(self.search_form.get_values(), min_score=MIN_SAVED_SCORE)
        session.status.clear()
        steps = detect_in_project(project, frames, model, search, region)
        session.task.start(DETECTING, steps, partial(_show_batch_summary, session))

    def _start_tracking(self, is_all: bool) -> None:
        session, clip = self.session, self.tracking_options.clip
        project, model = session.navigation.project, session.active_model.model
        assert project is not None and model is not None and clip is not None
        search = replace(self.search_form.get_values(), min_score=session.selection.min_score)
        tracking, clips = (
            self.tracking_options.get_tracking(),
            self._list_similar_clips() if is_all else [clip],
        )
        session.status.clear()
        steps = track_in_project(project, session.navigation.frames, clips, model, search, tracking)
        session.task.start(TRACKING, steps, partial(_show_clip_summary, session))

    def _on_progress(self) -> None:
        if self.session.task.title in (DETECTING, TRACKING):
            self.session.navigation.reload_record()

    def _set_min_score(self, slider_value: int) -> None:
        self.session.selection.set_min_score(slider_value / _SLIDER_STEPS)

    def _update_diagnostics(self, _: bool) -> None:
        self._canvas.set_diagnostics(
            boundaries=self.boundaries_check_box.isChecked(), fragments=self.fragments_check_box.isChecked()
        )

    def _update_model_list(self) -> None:
        active_path = self.session.active_model.path
        paths = [active_path.resolve()] if active_path else []
        self.model_list.clear()
        for path in dict.fromkeys([*paths, *list_recent_models()]):
            self.model_list.addItem(describe_model(path), path)
        self.model_list.setCurrentIndex(0 if active_path else -1)
        self.model_list.setPlaceholderText("Choose a recent one" if self.model_list.count() else "None yet")

    def _load_listed_model(self, index: int) -> None:
        # If loading fails, the refresh selects the active model again.
        self._listed_model = ()
        self.session.notify_changed()
        with self.session.status.catch_errors():
            self.session.active_model.load_file(self.model_list.itemData(index))

    def _load_model_file(self) -> None:
        if path := ask_open_path(self, "Model", get_start_directory(self.session), "Models (*.shapefinder)"):
            self.session.active_model.load_file(path)


def _show_clip_summary(session: Session, run: ClipRun) -> None:
    session.navigation.open_frame(session.navigation.frame)
    advice = "Play the clip with napari's slider. Press Q to review what is doubtful."
    session.status.show_lines([*run.failures, *run.lines, advice], is_error=bool(run.failures))


def _show_batch_summary(session: Session, batch: "Batch") -> None:
    session.navigation.open_frame(session.navigation.frame)  # Reloads the record, and selects a detection.
    min_score = session.selection.min_score
    if any(score >= min_score for score in batch.scores):
        advice = "Press Q to review."
    elif batch.scores:
        advice = "Lower the minimum score to see weaker detections."
    else:
        advice = "The sizes and rotations to search are under Advanced."
    session.status.show_lines([*batch.summary(min_score), advice], is_error=bool(batch.failures))
