"""`tick doctor`: finds out why ticks do not come or do not work."""
