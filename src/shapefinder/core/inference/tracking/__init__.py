"""Tracking of animals through a clip. `clip_tracking.py` is the entry point."""
