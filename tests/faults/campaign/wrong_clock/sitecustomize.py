"""Loaded by processes under libfaketime. Version 0.9.10 fails the absolute monotonic sleep that Python's own uses."""

import select
import time

time.sleep = lambda seconds: select.select([], [], [], seconds)
