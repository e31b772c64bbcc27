"""`tick install`: the crontab line that starts ticks."""
