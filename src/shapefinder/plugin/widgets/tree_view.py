"""A diagram of the model's And-Or trees."""

from typing import TYPE_CHECKING

from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.runtime.text import format_count
from shapefinder.plugin.colours import BLOCK_COLOURS, GREY
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import Panel, create_combo_box, set_column_layout
from shapefinder.plugin.widgets.diagram import Diagram, Stroke, build_outline_strokes

if TYPE_CHECKING:
    from shapefinder.core.models.model import Model


class TreeView(Panel):
    """The project's model: the block of each or-node on the mean shape, with the contours of its leaves."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._model: Model | None = None
        self.diagram = Diagram("Each coloured block matches any one of the contours drawn in it.", height=170)
        self.tree_list = create_combo_box("The model has one tree for each category and mixture component.")
        self.tree_list.activated.connect(self._draw_tree)
        set_column_layout(self, self.diagram, self.tree_list)

    def refresh(self) -> None:
        model = self.session.get_project_model()
        self.diagram.setVisible(model is not None)
        if model is not self._model:
            self._model = model
            self.tree_list.clear()
            for tree in model.list_tree_diagrams() if model else ():
                self.tree_list.addItem(f"{tree.category}, component {tree.component_index + 1}")
            self._draw_tree()
        self.tree_list.setVisible(self.tree_list.count() > 1)

    def _draw_tree(self) -> None:
        if self._model is None:
            return
        tree = self._model.list_tree_diagrams()[self.tree_list.currentIndex()]
        if len(tree.outline):
            strokes = [Stroke(tree.outline, "polygon", GREY)]
        else:
            strokes = build_outline_strokes(tree.landmarks, self._model.scheme)
        strokes.append(Stroke(tree.annotated_points, "points", width=3))
        for node, (box, contours) in enumerate(tree.blocks):
            colour = BLOCK_COLOURS[node % len(BLOCK_COLOURS)]
            strokes.append(Stroke(get_box_corners(box), "polygon", colour, width=0.7))
            strokes += [Stroke(contour, "line", colour, width=2.2) for contour in contours]
        contour_count = sum(len(contour) > 1 for _, contours in tree.blocks for contour in contours)
        counts = f"{format_count(len(tree.blocks), 'block')}, {format_count(contour_count, 'contour')}"
        self.diagram.draw_strokes(strokes, f"And-Or tree: {counts}")
