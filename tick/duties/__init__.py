"""The separate duties of a tick. `runner.py` puts them in order, and `admin.py` borrows some."""
