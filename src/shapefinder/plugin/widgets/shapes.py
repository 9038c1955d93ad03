"""The Shapes panel: choose groups, and see their plot and their test."""

from concurrent.futures import CancelledError
from functools import partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from shapefinder.core.data.specimen import ReviewStatus
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Steps, run_to_completion
from shapefinder.core.runtime.text import format_count
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.session.tasks import EVALUATING, LatestRequest
from shapefinder.plugin.widgets.controls import (
    PANEL_MARGIN,
    WARNING_STYLE,
    Button,
    Panel,
    WrappingLabel,
    create_collapsible,
    create_column,
    create_combo_box,
    create_labelled_row,
    create_row,
    set_column_layout,
)
from shapefinder.plugin.widgets.dialogs import ask_save_path, get_start_directory
from shapefinder.plugin.widgets.export import ExportControls
from shapefinder.plugin.widgets.group_editor import GroupEditor
from shapefinder.plugin.widgets.shape_modes import ShapeModes
from shapefinder.plugin.widgets.shape_options import FigureChooser, ShapeOptions, set_variable_names
from shapefinder.plugin.widgets.shape_plot import ShapePlot
from shapefinder.plugin.widgets.shape_results import ShapeResults
from shapefinder.plugin.widgets.undo_buttons import UndoButtons
from shapefinder.project.records import SpecimenRecord
from shapefinder.project.store import Project
from shapefinder.workflows.project_groups import GroupVariables, list_group_variables
from shapefinder.workflows.project_tasks import (
    ProjectAnalysis,
    analyse_project,
    evaluate_project_specimens,
    export_analysis,
)

if TYPE_CHECKING:
    from shapefinder.analysis.evaluation import Evaluation

_FIGURE_SUFFIXES = (".svg", ".pdf", ".png")
_UNIT_ADVICE = "Imported scales have no unit. Press Set unit, under Scale on the Annotate tab."


class ShapesPanel(Panel):
    """Repeats the analysis in the background whenever the specimens or the settings have changed.

    Attributes
    ----------
    result : ProjectAnalysis or None
        The displayed analysis.
    is_analysing : bool
        Whether a newer one is being computed.
    """

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self.result: ProjectAnalysis | None = None
        self.is_analysing = False
        self._project: Project | None = None
        self._analysed_state: object = ()
        self._suggested_names: tuple[str, ...] = ()
        self._evaluation: Evaluation | None = None
        self._evaluated_entries: list[SpecimenRecord] = []
        self._is_superseded = Event()
        self._variables_request, self._analysis_request = LatestRequest(), LatestRequest()
        self._variables_request.succeeded.connect(self._show_variables)
        self._analysis_request.succeeded.connect(self._show_result)
        for request in (self._variables_request, self._analysis_request):
            request.failed.connect(self._show_failure)

        self.group_lists = (
            create_combo_box("The attribute whose groups are plotted and tested."),
            create_combo_box("A second attribute, which is crossed with the first."),
        )
        self.groups_button = Button(
            session, "Define groups…", "Take attributes from file names or a table.", self._edit_groups
        )
        self.summary_label = WrappingLabel()
        self.error_label = WrappingLabel(style=WARNING_STYLE)
        self.notes_label = WrappingLabel(style=WARNING_STYLE)
        self.plot, self.test_results, self.modes = ShapePlot(), ShapeResults(), ShapeModes(session)
        self.figure_chooser, self.options = FigureChooser(), ShapeOptions()
        self.report_button = Button(
            session,
            "Write report…",
            "One HTML page with all figures and tests, a methods paragraph and an R script.",
            partial(self._save_output, "Report", "shape-report.html"),
            is_primary=True,
        )
        self.figure_button = Button(session, "Save figure…", "As SVG, PDF or PNG.", self._save_figure)
        self.scores_button = Button(
            session,
            "Save scores…",
            "A CSV table of attributes, sizes, scores and aligned coordinates.",
            partial(self._save_output, "Scores and aligned coordinates", "shape-scores.csv"),
        )
        self.error_button = Button(
            session,
            "Measure the model's error",
            "Cross-validate on the manual specimens, to compare the error with the groups' differences.",
            self._evaluate_model,
        )
        self.export = ExportControls(session)
        self.options_section = create_collapsible(
            "More options",
            "Other figures, the formula, corrections, outlines and measurement error.",
            self.figure_chooser,
            self.options,
            self.error_button,
        )
        self.modes_section = create_collapsible(
            "Mean shape and its modes", "The shape along each principal component.", self.modes
        )
        self.export_section = create_collapsible(
            "Export specimens", "The unaligned specimens, in any output format.", self.export
        )
        self._group_row = create_labelled_row({"Group by": self.group_lists[0], "and": self.group_lists[1]})
        self._results = create_column(
            self.plot,
            self.test_results,
            create_row(self.report_button, self.figure_button, self.scores_button),
            self.notes_label,
        )
        set_column_layout(
            self,
            create_row(self.groups_button, UndoButtons(context), stretch_index=0),
            self._group_row,
            self.summary_label,
            self.error_label,
            self._results,
            self.options_section,
            self.modes_section,
            self.export_section,
            margin=PANEL_MARGIN,
        ).addStretch(1)
        self._reset_state()
        for group_list in self.group_lists:
            group_list.activated.connect(self._start_analysis)
        self.options.changed.connect(self._start_analysis)
        self.figure_chooser.changed.connect(self._draw_figure)
        self.plot.specimen_clicked.connect(self._go_to_specimen)

    def refresh(self) -> None:
        navigation, min_score = self.session.navigation, self.session.selection.min_score
        project = navigation.project
        if project is not self._project:
            self._project = project
            self._reset_state()
        state = project and (project, project.revision, navigation.frames, min_score)
        if project is None:
            self.summary_label.show_text(navigation.no_frame_reason)
        elif state != self._analysed_state and not self.session.task.is_running:
            self._analysed_state = state
            self._cancel_requests()
            self.is_analysing = True
            self._variables_request.submit(
                partial(list_group_variables, project, navigation.frames, min_score)
            )
        self._update_controls()

    def _reset_state(self) -> None:
        """Discard everything that belongs to the previous project."""
        self._cancel_requests()
        self._analysed_state, self._suggested_names, self._evaluation = (), (), None
        for group_list in self.group_lists:
            set_variable_names(group_list, ())
        self.options.reset_values()
        self.figure_chooser.reset_choices()
        self.modes.reset_sliders()
        self._group_row.hide()
        self._hide_result("")

    def _cancel_requests(self) -> None:
        self._variables_request.cancel()
        self._analysis_request.cancel()
        self._is_superseded.set()
        self._is_superseded, self.is_analysing = Event(), False

    def _update_controls(self) -> None:
        navigation, busy = self.session.navigation, self.session.task.busy_reason
        self.groups_button.set_disabled_reason(navigation.no_frame_reason)
        no_result = "The analysis is not ready." if self.is_analysing or self.result is None else ""
        for button in (self.report_button, self.figure_button, self.scores_button, self.error_button):
            button.set_disabled_reason(busy or no_result)
        if self.is_analysing:
            self.summary_label.show_text("Analysing…")
        elif self.result is not None:
            hint = "" if self.result.analysis.anova else " Define or choose groups to test them."
            self.summary_label.show_text(f"{format_count(len(self.result.specimens), 'specimen')}.{hint}")
            selected = navigation.frame, self.session.selection.key
            rows = [(frame, entry.key) for frame, entry in self.result.specimens]
            self.plot.mark_specimen(rows.index(selected) if selected in rows else None)

    def _show_variables(self, variables: GroupVariables) -> None:
        for combo_box in (*self.group_lists, self.options.individual_list):
            set_variable_names(combo_box, variables.names)
        self._group_row.setVisible(bool(variables.names))
        new_names = [name for name in variables.suggested if name not in self._suggested_names]
        self._suggested_names = variables.suggested
        if not self._list_group_names():
            for group_list, name in zip(self.group_lists, new_names, strict=False):
                group_list.setCurrentIndex(group_list.findData(name))
        self._start_analysis()

    def _list_group_names(self) -> list[str]:
        return [name for group_list in self.group_lists if (name := group_list.currentData())]

    def _start_analysis(self) -> None:
        navigation, project = self.session.navigation, self._project
        if project is None or project is not navigation.project:
            return
        self._analysis_request.cancel()
        self._is_superseded.set()
        try:
            settings = self.options.build_settings(self._list_group_names())
        except ShapefinderError as error:
            self._show_failure(error)
            return
        if self._evaluation is not None and self._evaluated_entries != _list_manual_entries(project):
            self._evaluation = None
        min_score = self.session.selection.min_score
        steps = analyse_project(project, navigation.frames, min_score, settings, self._evaluation)
        self._is_superseded, self.is_analysing = Event(), True
        self._analysis_request.submit(partial(_run_analysis_steps, steps, self._is_superseded))
        self._update_controls()

    def _hide_result(self, error_message: str) -> None:
        self.result = None
        for widget in (self._results, self.figure_chooser, self.modes_section, self.summary_label):
            widget.hide()
        self.error_label.show_text(error_message)

    def _show_failure(self, error: BaseException) -> None:
        self.is_analysing = False
        self._hide_result(str(error))
        self._update_controls()
        if not isinstance(error, ShapefinderError):
            raise error

    def _show_result(self, result: ProjectAnalysis) -> None:
        self.result, self.is_analysing = result, False
        for view in (self.test_results, self.figure_chooser, self.modes):
            view.show_analysis(result.analysis)
        self.error_label.hide()
        specimens = (entry.specimen for _, entry in result.specimens)
        advice = [_UNIT_ADVICE] if any(specimen.scale and not specimen.unit for specimen in specimens) else []
        self.notes_label.show_text("\n".join([*result.analysis.notes, *advice]))
        for widget in (self._results, self.figure_chooser, self.modes_section):
            widget.show()
        self._draw_figure()

    def _draw_figure(self) -> None:
        if self.result is not None:
            chooser = self.figure_chooser
            self.plot.show_figure(self.result.analysis, chooser.figure_name, chooser.components)
            self._update_controls()

    def _go_to_specimen(self, index: int) -> None:
        if self.result is not None:
            frame, entry = self.result.specimens[index]
            self.session.selection.go_to_entry(frame.key, entry.key)

    def _edit_groups(self) -> None:
        GroupEditor(self, self.session).open()

    def _evaluate_model(self) -> None:
        assert self._project is not None
        steps = evaluate_project_specimens(self._project, self.session.navigation.frames)
        on_result = partial(self._use_evaluation, _list_manual_entries(self._project))
        self.session.task.start(EVALUATING, steps, on_result)

    def _use_evaluation(self, manual_entries: list[SpecimenRecord], evaluation: "Evaluation") -> None:
        self._evaluation, self._evaluated_entries, self._analysed_state = evaluation, manual_entries, ()
        self.session.notify_changed()

    def _save_figure(self) -> None:
        # In the photos' directory, a PNG figure would be listed as a photo.
        default_path = get_start_directory(self.session).parent / f"{self.figure_chooser.figure_name}.svg"
        self._write_output(ask_save_path(self, "Figure", default_path, _FIGURE_SUFFIXES))

    def _save_output(self, title: str, default_name: str) -> None:
        self._write_output(ask_save_path(self, title, get_start_directory(self.session) / default_name))

    def _write_output(self, path: Path | None) -> None:
        if path is not None and self.result is not None:
            chooser = self.figure_chooser
            steps = export_analysis(self.result.analysis, path, [chooser.figure_name], chooser.components)
            self.session.task.start("Writing", steps, self.session.status.show_lines)


def _list_manual_entries(project: Project) -> list[SpecimenRecord]:
    entries = (entry for record in project.list_records() for entry in record.entries)
    return sorted((entry for entry in entries if entry.review is ReviewStatus.MANUAL), key=attrgetter("key"))


def _run_analysis_steps(steps: Steps[ProjectAnalysis], is_superseded: Event) -> ProjectAnalysis:
    """Run in a worker thread, and stop at the first step after `is_superseded` is set."""

    def stop_if_superseded(_: object) -> None:
        if is_superseded.is_set():
            raise CancelledError

    import_module("shapefinder.analysis.figures.export")  # The GUI thread would wait for this import.
    return run_to_completion(steps, stop_if_superseded)
