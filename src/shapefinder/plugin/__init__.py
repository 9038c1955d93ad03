"""The napari plugin: the only package that imports napari or Qt.

Widgets and mouse tools change the `session`, which saves to the project and emits `changed`. Widgets and the
canvas then redraw from the session. Training, detection, import and export are the generators of `workflows`.
Each of these imports only from those after it:

- napari's entry points: `workbench`, `reader`, `writer`, `sample_data`; and `opening` and `demo`
- `widgets`: the controls in the dock
- `context`: the session, image sources, canvas and tools of one viewer
- `canvas`: the layers that display the session, and the mouse tools
- `session`: the open frame, the selection, the edit history, the active model and background tasks
- `layers`: conversions between napari layers and the core's types
"""
