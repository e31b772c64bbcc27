"""The database. Each function here takes a `Database` first and is one read or one transaction."""
