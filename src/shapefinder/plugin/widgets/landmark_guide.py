"""The diagram of the next landmark to click, and the controls that skip or propose landmarks."""

from functools import partial

import numpy as np

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.runtime.arrays import Array
from shapefinder.plugin.canvas.landmark_placement import LandmarkPlacer
from shapefinder.plugin.colours import GREEN, GREY, RED
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import Button, Panel, create_check_box, create_row, set_column_layout
from shapefinder.plugin.widgets.diagram import Diagram, Stroke, build_outline_strokes
from shapefinder.project.records import SpecimenRecord


class LandmarkGuide(Panel):
    """Shown while the Landmarks tool is active."""

    def __init__(self, session: Session, placer: LandmarkPlacer) -> None:
        super().__init__(session)
        self._placer, self._proposer = placer, placer.proposer
        self.diagram = Diagram(
            "The specimens' mean shape. The large red point is the next to click.", height=120
        )
        self.skip_button = Button(
            session,
            "Skip (K)",
            "The next landmark is hidden or missing.",
            partial(placer.place_landmark, None),
            ("K",),
        )
        self.propose_button = Button(
            session,
            "Propose rest (G)",
            "Estimate the remaining landmarks.",
            self._proposer.propose_landmarks,
            ("G",),
        )
        self.automatic_check_box = create_check_box(
            "Propose the rest after 3 clicks",
            "Asks for 3 well-separated landmarks first.",
            self._proposer.set_automatic,
        )
        buttons = create_row(self.skip_button, self.propose_button)
        set_column_layout(self, self.diagram, buttons, self.automatic_check_box)

    def refresh(self) -> None:
        self.propose_button.set_disabled_reason(self._proposer.disabled_reason)
        self.automatic_check_box.setVisible(self._proposer.is_available)
        self._draw_diagram(self.session.navigation.scheme)

    def _draw_diagram(self, scheme: Scheme) -> None:
        template, index = self._proposer.template, self._placer.next_landmark
        template = _get_built_in_template(scheme) if template is None else template
        if template is None or index is None:
            self.diagram.draw_strokes([], "A diagram appears after the first specimen.")
            return
        pending = (self._placer.active_entry or SpecimenRecord()).list_pending_landmarks(len(template))
        self.diagram.draw_strokes(
            [
                *build_outline_strokes(template, scheme),
                Stroke(template[pending], "points", GREY, width=5),
                Stroke(np.delete(template, pending, axis=0), "points", GREEN, width=6),
                Stroke(template[[index]], "points", RED, width=12, labels=[str(index + 1)]),
            ]
        )


def _get_built_in_template(scheme: Scheme) -> Array | None:
    from shapefinder.sample.fish import FISH_SCHEME, FISH_TEMPLATE

    return FISH_TEMPLATE if scheme.names == FISH_SCHEME.names else None
