"""The layers that display the session in the viewer, and the mouse tools that edit it."""
