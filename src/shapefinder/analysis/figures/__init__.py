"""Figures of a shape analysis. They draw on given matplotlib objects, and never use pyplot."""
