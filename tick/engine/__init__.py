"""The parts of one tick. `runner.py` puts them in order."""
