"""The Train panel: a summary of the training set, the training run, and the resulting model."""

from functools import partial
from typing import TYPE_CHECKING

from matplotlib.ticker import MaxNLocator
from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QLabel, QListWidget

from shapefinder.core.data.parameters import PRESETS, Parameters
from shapefinder.core.runtime.progress import Progress
from shapefinder.core.runtime.text import format_count
from shapefinder.plugin.colours import SKY
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import EVALUATING, TRAINING, LatestRequest
from shapefinder.plugin.widgets.controls import (
    BOLD_STYLE,
    PANEL_MARGIN,
    Button,
    Panel,
    WrappingLabel,
    create_check_box,
    create_collapsible,
    create_column,
    create_combo_box,
    create_row,
    set_column_layout,
    with_tooltip,
)
from shapefinder.plugin.widgets.dialogs import ask_directory, ask_save_path, get_start_directory
from shapefinder.plugin.widgets.plot import Plot
from shapefinder.plugin.widgets.settings_form import SettingsForm
from shapefinder.plugin.widgets.tree_view import TreeView
from shapefinder.project.store import Project
from shapefinder.project.user_data import add_recent_model
from shapefinder.workflows.project_tasks import evaluate_project, train_project
from shapefinder.workflows.training_summary import TrainingSummary, summarise_training_set

if TYPE_CHECKING:
    from shapefinder.core.models.model import Model

_PROBLEM_LIST_HEIGHT = 92


class ObjectivePlot(Plot):
    """The training objective after each round. It is shown only while training runs."""

    def __init__(self) -> None:
        super().__init__("The objective decreases, and starts again for each mixture component.", height=130)
        self._objectives: list[float] = []
        (self._line,) = self.axes.plot([], [], "o-", color=SKY, markersize=3)
        self.axes.set(xlabel="Round", ylabel="Objective")
        self.axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        self.axes.yaxis.set_major_locator(MaxNLocator(3))
        self.hide()

    def clear_objectives(self) -> None:
        """Discard the previous run's values."""
        self._objectives = []
        self.hide()

    def add_objective(self, objective: float) -> None:
        """Append the value of one round."""
        self._objectives.append(objective)
        self._line.set_data(range(1, len(self._objectives) + 1), self._objectives)
        self.axes.relim()
        self.axes.autoscale_view()
        self.show()
        self.redraw()


class TrainPanel(Panel):
    """Validates the annotations in the background whenever they have changed."""

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self.summary = TrainingSummary()
        self._summarised_state: object = None
        self._summarised_project: Project | None = None
        self._summary_request = LatestRequest()
        self._summary_request.succeeded.connect(self._show_summary)
        self._summary_request.failed.connect(session.status.show_error)
        self._evaluated_project: Project | None = None
        self.summary_label = WrappingLabel()
        self.problem_list = with_tooltip(QListWidget(), "Click a line to see that specimen.")
        self.problem_list.setWordWrap(True)
        self.problem_list.setFixedHeight(_PROBLEM_LIST_HEIGHT)
        self.problem_list.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.problem_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.problem_list.itemClicked.connect(self._go_to_problem)
        self.problem_list.itemActivated.connect(self._go_to_problem)
        self._problem_count_label = WrappingLabel(style=BOLD_STYLE)
        self._problem_controls = create_column(self._problem_count_label, self.problem_list)
        self.train_button = Button(
            session, "Train", "Train a model on these specimens.", self._train, is_primary=True
        )
        self.disabled_label = WrappingLabel()
        self.objective_plot = ObjectivePlot()
        self.model_label = WrappingLabel()
        self.tree_view = TreeView(session)
        self.weights_button = Button(
            session,
            "Weights…",
            "Install the pretrained backbone's weights from a directory, where they cannot be downloaded.",
            self._install_weights,
        )
        self.evaluate_button = Button(
            session,
            "Evaluate",
            "Measure the accuracy by cross-validation. Slower than Train.",
            self._evaluate,
        )
        self.save_button = Button(
            session,
            "Save model as…",
            "Save a copy for other projects and the command line.",
            self._save_model,
        )
        self.evaluation_label = WrappingLabel()
        self.report_button = Button(
            session, "Open the report", "Show the errors and the worst cases in a browser.", self._open_report
        )
        self.parameter_form = SettingsForm(Parameters())
        self.preset_list = create_combo_box(
            "Sets all values below. 'paper' is the method as published.", PRESETS
        )
        self.preset_list.textActivated.connect(lambda name: self.parameter_form.set_values(PRESETS[name]))
        self.incremental_check_box = create_check_box(
            "Start from the last model", "Retraining is then faster."
        )
        self.incremental_check_box.setChecked(True)
        self.learning_curve_check_box = create_check_box(
            "Evaluate a learning curve too", "Shows whether more specimens would help. Slower."
        )
        self.learning_curve_check_box.setChecked(True)
        self.advanced_section = create_collapsible(
            "Advanced",
            "The defaults suit most studies.",
            self.incremental_check_box,
            self.learning_curve_check_box,
            create_row(QLabel("Preset"), self.preset_list, stretch_index=1),
            self.parameter_form.widget,
        )
        set_column_layout(
            self,
            self.summary_label,
            self._problem_controls,
            self.train_button,
            self.disabled_label,
            self.objective_plot,
            self.model_label,
            self.tree_view,
            create_row(self.evaluate_button, self.save_button, self.weights_button),
            self.evaluation_label,
            self.report_button,
            self.advanced_section,
            margin=PANEL_MARGIN,
        ).addStretch(1)
        session.task.progressed.connect(self._on_progress)
        self._show_summary(self.summary)

    def refresh(self) -> None:
        session, project, frames = (
            self.session,
            self.session.navigation.project,
            self.session.navigation.frames,
        )
        if project is not self._summarised_project:
            self._summarised_project = project
            self._summary_request.cancel()
            self._show_summary(TrainingSummary())
        state = project and (project, project.revision, frames)
        if state != self._summarised_state and not session.task.is_running:
            self._summarised_state = state
            self._summary_request.submit(
                partial(summarise_training_set, project, frames) if project else TrainingSummary
            )
        for button in (self.train_button, self.evaluate_button):
            button.set_disabled_reason(session.task.busy_reason or self.summary.disabled_reason)
        self.disabled_label.show_text(self.summary.disabled_reason)
        model = session.get_project_model()
        self.train_button.setText("Train again" if model else "Train")
        is_training = session.task.title == TRAINING
        self.model_label.show_text(model.summary() if model and not is_training else "")
        if not is_training:
            self.objective_plot.clear_objectives()
        self.weights_button.set_disabled_reason(session.task.busy_reason)
        self.save_button.set_disabled_reason("" if session.active_model.model else "Train a model first.")
        for widget in (self.evaluation_label, self.report_button):
            widget.setVisible(project is not None and project is self._evaluated_project)

    def _install_weights(self) -> None:
        from shapefinder.io.backbone_weights import WEIGHTS_NAME, install_weights_steps

        title = f"The directory that holds {WEIGHTS_NAME}"
        if directory := ask_directory(self, title, get_start_directory(self.session)):
            status = self.session.status
            status.clear()
            self.session.task.start(
                "Installing the weights",
                install_weights_steps(directory),
                lambda _: status.show_status("The backbone's weights are installed. Train to use them."),
            )

    def _show_summary(self, summary: TrainingSummary) -> None:
        self.summary = summary
        self.summary_label.show_text(summary.text)
        self.problem_list.clear()
        self.problem_list.addItems([problem.text for problem in summary.problems])
        self._problem_count_label.show_text(
            f"{format_count(len(summary.problems), 'problem')} to check (click to see):"
        )
        self._problem_controls.setVisible(bool(summary.problems))
        self.session.notify_changed()

    def _go_to_problem(self) -> None:
        problem = self.summary.problems[self.problem_list.currentRow()]
        if problem.photo is not None:
            self.session.selection.go_to_entry(problem.photo, problem.specimen)

    def _train(self) -> None:
        session, project = self.session, self.session.navigation.project
        assert project is not None
        previous = session.get_project_model() if self.incremental_check_box.isChecked() else None
        steps = train_project(project, session.navigation.frames, self.parameter_form.get_values(), previous)
        self.objective_plot.clear_objectives()
        session.status.clear()
        session.task.start(TRAINING, steps, partial(_activate_trained_model, session, project))

    def _on_progress(self, progress: Progress) -> None:
        if progress.objective is not None and self.session.task.title == TRAINING:
            self.objective_plot.add_objective(progress.objective)

    def _evaluate(self) -> None:
        session, project = self.session, self.session.navigation.project
        assert project is not None
        parameters, learning_curve = (
            self.parameter_form.get_values(),
            self.learning_curve_check_box.isChecked(),
        )
        steps = evaluate_project(project, session.navigation.frames, parameters, learning_curve)
        session.status.clear()
        session.task.start(EVALUATING, steps, partial(self._show_evaluation, project))

    def _show_evaluation(self, project: Project, lines: list[str]) -> None:
        self._evaluated_project = project
        self.session.status.show_status(f"Wrote {project.report_path}")
        self.evaluation_label.show_text("\n".join(lines))

    def _open_report(self) -> None:
        assert self._evaluated_project is not None
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._evaluated_project.report_path)))

    def _save_model(self) -> None:
        from shapefinder.io.serialization.model_file import save_model

        model = self.session.active_model.model
        path = ask_save_path(self, "Save the model", get_start_directory(self.session) / "model.shapefinder")
        if path and model:
            save_model(model, path)
            add_recent_model(path)
            self.session.status.show_status(f"Wrote {path}")


def _activate_trained_model(session: Session, project: Project, model: "Model") -> None:
    session.active_model.set_model(model, project.model_path)
    session.status.show_status("The model is trained and saved. Continue with Detect.")
