"""The Undo and Redo buttons."""

from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.widgets.controls import Button, Panel, create_row, set_column_layout


class UndoButtons(Panel):
    """Undo and Redo, side by side."""

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self._canvas = context.canvas
        self.undo_button = Button(session, "Undo", "Undo the last edit.", context.tools.undo, ("Ctrl+Z",))
        self.redo_button = Button(
            session, "Redo", "Redo the last undone edit.", session.history.redo, ("Ctrl+Shift+Z",)
        )
        set_column_layout(self, create_row(self.undo_button, self.redo_button))

    def refresh(self) -> None:
        history = self.session.history
        can_undo = history.can_undo or self._canvas.draft is not None
        self.undo_button.set_disabled_reason("" if can_undo else "There is nothing to undo.")
        self.redo_button.set_disabled_reason("" if history.can_redo else "There is nothing to redo.")
