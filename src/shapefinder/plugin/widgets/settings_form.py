"""A form generated from the fields of `Parameters` or `Search`."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Generic, TypeVar

from magicgui.widgets import create_widget
from qtpy.QtWidgets import QFormLayout, QWidget

from shapefinder.core.data.parameters import Settings

SettingsType = TypeVar("SettingsType", bound=Settings)

_SMALL_VALUE, _SMALL_VALUE_DECIMALS, _DEFAULT_DECIMALS = 0.1, 5, 2


class SettingsForm(Generic[SettingsType]):
    """An editor for each field of a settings class, built from the field's label, help text and limits.

    Parameters
    ----------
    defaults : Settings
        The initial values.
    excluded_fields : sequence of str
        Fields that get no editor, and keep the class's default.

    Attributes
    ----------
    widget : QWidget
        The form.
    """

    def __init__(self, defaults: SettingsType, excluded_fields: Sequence[str] = ()) -> None:
        self._settings_type = type(defaults)
        self._editors: dict[str, Any] = {}
        self.widget = QWidget()
        layout = QFormLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        for field in (field for field in fields(defaults) if field.name not in excluded_fields):
            value, metadata = getattr(defaults, field.name), field.metadata
            options: dict[str, Any] = {"tooltip": metadata["help"]}
            if limits := metadata["limits"]:
                options |= {"min": limits[0], "max": limits[1]}
            if choices := metadata["choices"]:
                options["choices"] = choices
            editor: Any = create_widget(value, options=options)
            if isinstance(value, float):
                is_small = 0 < abs(value) < _SMALL_VALUE
                editor.native.setDecimals(_SMALL_VALUE_DECIMALS if is_small else _DEFAULT_DECIMALS)
                editor.min = limits[0] if limits else editor.min  # Qt rounded it to the previous decimals.
            self._editors[field.name] = editor
            layout.addRow(metadata["label"], editor.native)
        self.set_values(defaults)

    def get_values(self) -> SettingsType:
        """Return the settings that the editors hold."""
        return self._settings_type(**{name: editor.value for name, editor in self._editors.items()})

    def set_values(self, values: SettingsType) -> None:
        """Display `values` in the editors."""
        for name, editor in self._editors.items():
            editor.value = getattr(values, name)
