"""Moving in: from a crontab, from a Fastway database, or from another of tick's own."""
