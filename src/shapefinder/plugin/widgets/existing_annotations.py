"""Import of the user's own layers, or of a directory of annotation files."""

from functools import partial

from napari.layers import Labels, Layer, Points, Shapes

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_count
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.layers.frame import get_layer
from shapefinder.plugin.layers.managed import is_managed_layer
from shapefinder.plugin.layers.user_layers import convert_layer_to_specimens
from shapefinder.plugin.widgets.controls import Button, Panel, create_combo_box, create_row, set_column_layout
from shapefinder.plugin.widgets.dialogs import ask_directory, get_start_directory
from shapefinder.project.assignment import merge_layer_specimens
from shapefinder.project.importing import adopt_scheme


class ExistingAnnotations(Panel):
    """Imports annotations, and marks the photos that have any as done."""

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self._viewer, self._sources = context.viewer, context.sources
        self.layer_list = create_combo_box("One of your own Labels, Shapes or Points layers.")
        self.import_layer_button = Button(
            session,
            "Import layer",
            "Copy the layer's objects into the project as specimens.",
            self._import_layer,
        )
        self.import_directory_button = Button(
            session,
            "Import a directory…",
            "One file for each photo: labelme, ROIs, StereoMorph or masks.",
            self._import_directory,
        )
        layer_row = create_row(self.layer_list, self.import_layer_button, stretch_index=0)
        set_column_layout(self, layer_row, self.import_directory_button)
        events = context.viewer.layers.events
        for emitter in (events.inserted, events.removed, events.moved):
            emitter.connect(session.notify_changed)

    def refresh(self) -> None:
        names = [layer.name for layer in self._list_user_layers()]
        if names != [self.layer_list.itemText(index) for index in range(self.layer_list.count())]:
            self.layer_list.clear()
            self.layer_list.addItems(names)
        no_layer = "" if names else "None of your own Labels, Shapes or Points layers is open."
        self.import_layer_button.set_disabled_reason(self.session.navigation.no_frame_reason or no_layer)
        self.import_directory_button.set_disabled_reason(self.session.task.busy_reason)

    def _list_user_layers(self) -> list[Layer]:
        layers = self._viewer.layers
        return [
            layer
            for layer in layers
            if isinstance(layer, Labels | Points | Shapes) and not is_managed_layer(layer)
        ]

    def _import_directory(self) -> None:
        if path := ask_directory(self, "Directory of annotation files", get_start_directory(self.session)):
            self._sources.import_annotations(path)

    def _import_layer(self) -> None:
        navigation, history = self.session.navigation, self.session.history
        layer = self._list_user_layers()[self.layer_list.currentIndex()]
        current, project = navigation.frame, navigation.project
        assert current is not None and project is not None
        image_layer = get_layer(current)
        other_frames = [
            frame
            for frame in navigation.frames
            if image_layer is not None and get_layer(frame) is image_layer and frame is not current
        ]
        scheme, specimens_by_frame = convert_layer_to_specimens(
            layer, [current, *other_frames], navigation.scheme
        )
        specimen_count = sum(map(len, specimens_by_frame.values()))
        if not specimen_count:
            raise ShapefinderError(f"{layer.name}: has no points, labels or closed shapes on this image.")
        adopt_scheme(project, scheme, layer.name)
        self.session.status.show_status(
            f"Imported {format_count(specimen_count, 'object')}, "
            f"and marked {format_count(len(specimens_by_frame), 'photo')} as done."
        )
        with history.group_edits():
            for frame, specimens in specimens_by_frame.items():
                history.edit_record(partial(merge_layer_specimens, specimens=specimens), frame)
        layer.visible = False
