"""Processes: a tick's guardian, its workers, and the capture of their output."""
