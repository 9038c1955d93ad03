"""Kinematics of tracks: their measurements, tables and plot."""
