"""The selected specimen's name, category, tags and note."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFormLayout, QLineEdit

from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import Panel, create_check_box, with_tooltip
from shapefinder.project.records import SpecimenRecord

# The label and the tooltip of each field.
_FIELD_TEXTS = {
    "name": ("Name", "Its ID in exports. If empty, the ID is based on the photo's name."),
    "category": ("Category", "The class of object. The model is trained to detect and name each category."),
    "tags": ("Tags", "Any words, separated by commas."),
    "comment": ("Note", "Exported as the specimen's comment."),
}


class SpecimenDetails(Panel):
    """The selected specimen's text fields. Each keystroke is saved, and none counts as a review."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._key: str | None = None
        self.editors: dict[str, QLineEdit] = {}
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setLabelAlignment(Qt.AlignmentFlag.AlignLeft)
        for field, (label, tooltip) in _FIELD_TEXTS.items():
            editor = self.editors[field] = with_tooltip(QLineEdit(), tooltip)
            editor.textEdited.connect(partial(self._save_field, field))
            layout.addRow(label, editor)
        self.exclude_check_box = create_check_box(
            "Exclude", "Leave it out of training, shape analysis and exports.", self._set_excluded
        )
        layout.addRow(self.exclude_check_box)

    def refresh(self) -> None:
        selection = self.session.selection
        self.setEnabled(selection.entry is not None)
        self.setToolTip(selection.no_entry_reason)
        entry = selection.entry or SpecimenRecord(key="")
        for field, editor in self.editors.items():
            if not editor.hasFocus() or entry.key != self._key:
                editor.setText(", ".join(entry.tags) if field == "tags" else getattr(entry.specimen, field))
        self.exclude_check_box.setChecked(entry.specimen.ignored)
        self._key = entry.key

    def _save_field(self, field: str, text: str) -> None:
        def set_field(entry: SpecimenRecord) -> SpecimenRecord:
            if field == "tags":
                return entry.with_tags(tuple(filter(None, map(str.strip, text.split(",")))))
            return entry.with_fields(**{field: text})

        self.session.history.edit_entry(self._key, set_field)

    def _set_excluded(self, is_excluded: bool) -> None:
        self.session.history.edit_entry(self._key, lambda entry: entry.with_fields(ignored=is_excluded))
