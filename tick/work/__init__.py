"""Processes: the guardian that a tick starts, the workers that it forks, and the capture of their output."""
