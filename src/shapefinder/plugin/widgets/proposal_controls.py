"""The controls for whole-specimen proposals, and for the choice of the next photo."""

from dataclasses import replace

from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.widgets.controls import Button, Panel, create_check_box, create_row, set_column_layout
from shapefinder.project.records import Status


class ProposalControls(Panel):
    """Part of the Annotate panel."""

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self._proposer = proposer = context.tools.specimen_proposer
        self.propose_button = Button(
            session, "Propose specimen", "Find one more specimen in this photo.", proposer.propose_specimen
        )
        self.accept_button = Button(
            session, "Accept (A)", "The selected proposal is correct.", self._accept_proposal, ("A",)
        )
        self.flip_button = Button(
            session,
            "Flip (F)",
            "Fit the selected proposal again, facing the other way.",
            lambda: context.tools.refitter.replace_fit(is_flipped=True, model=proposer.get_model()),
            ("F",),
        )
        self.suggest_button = Button(
            session,
            "Suggest photo",
            "Open the photo that would add most to the training set.",
            proposer.open_suggested_photo,
        )
        self.automatic_check_box = create_check_box(
            "Propose specimens automatically",
            "From the first finished specimen on. A model for this is trained in the background.",
            proposer.set_automatic,
        )
        set_column_layout(
            self,
            create_row(self.accept_button, self.flip_button),
            create_row(self.propose_button, self.suggest_button),
            self.automatic_check_box,
        )

    def refresh(self) -> None:
        session, proposer, entry = self.session, self._proposer, self.session.selection.entry
        self.propose_button.set_disabled_reason(proposer.disabled_reason)
        is_unreviewed = entry is not None and entry.status is Status.PREDICTED
        self.accept_button.set_disabled_reason("" if is_unreviewed else "No proposal is selected.")
        no_model = (
            "" if proposer.get_model() else "No model has been trained yet. Delete the proposal instead."
        )
        no_fit = "" if entry and entry.status is not Status.DRAWN else "No proposal is selected."
        self.flip_button.set_disabled_reason(no_fit or session.task.busy_reason or no_model)
        self.suggest_button.set_disabled_reason(
            session.navigation.no_frame_reason or session.task.busy_reason
        )
        activity = (
            " (searching…)" if proposer.is_proposing else " (training…)" if proposer.is_training else ""
        )
        self.automatic_check_box.setText(f"Propose specimens automatically{activity}")
        self.automatic_check_box.setChecked(proposer.is_automatic)

    def _accept_proposal(self) -> None:
        self.session.status.clear()
        self.session.history.edit_entry(
            self.session.selection.key, lambda entry: replace(entry, status=Status.ACCEPTED)
        )
