"""One window's session, with the objects that connect it to the viewer."""

from weakref import WeakValueDictionary

from napari import Viewer

from shapefinder.plugin.canvas.canvas import Canvas
from shapefinder.plugin.canvas.tools import ToolController
from shapefinder.plugin.session.sources import ImageSources
from shapefinder.plugin.session.state import Session

_contexts_by_viewer_id: "WeakValueDictionary[int, ViewerContext]" = WeakValueDictionary()


class ViewerContext:
    """The state that a viewer's widgets share.

    It lives as long as the viewer, so closing a widget neither ends a task nor discards any state.

    Attributes
    ----------
    viewer : Viewer
    session : Session
    sources : ImageSources
    canvas : Canvas
    tools : ToolController
    """

    def __init__(self, viewer: Viewer) -> None:
        self.viewer = viewer
        self.session = Session()
        self.sources = ImageSources(viewer, self.session)
        self.canvas = Canvas(viewer, self.session, self.sources.reveal_frame)
        self.tools = ToolController(viewer, self.session, self.canvas)
        self._visible_widget_ids: set[int] = set()
        # This closure is the viewer's strong reference to the context.
        viewer.mouse_drag_callbacks.append(lambda _, event: (yield from self.tools.handle_mouse_press(event)))

    def set_widget_visible(self, widget: object, is_visible: bool) -> None:
        """Record that `widget` was shown or hidden. The plugin acts on the viewer only while one is shown."""
        if is_visible:
            self._visible_widget_ids.add(id(widget))
        else:
            self._visible_widget_ids.discard(id(widget))
        self.canvas.set_enabled(bool(self._visible_widget_ids))
        self.sources.set_layer_tracking(bool(self._visible_widget_ids))


def get_context(viewer: Viewer) -> ViewerContext:
    """Return the context of `viewer`, creating it on first use."""
    # napari passes widgets a proxy of the viewer, which breaks the identity of layers.
    viewer = getattr(viewer, "__wrapped__", viewer)
    if (context := find_context(id(viewer))) is None:
        context = _contexts_by_viewer_id[id(viewer)] = ViewerContext(viewer)
    return context


def find_context(viewer_id: int) -> ViewerContext | None:
    """Return the context of the viewer whose `id` is `viewer_id`, as stored in a managed layer's metadata."""
    return _contexts_by_viewer_id.get(viewer_id)
