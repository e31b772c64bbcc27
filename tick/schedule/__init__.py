"""When things run. Everything here is pure: the time is always an argument."""
