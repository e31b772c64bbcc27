"""Settings, URLs, task options and parameter types."""
