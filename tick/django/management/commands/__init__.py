"""The commands that tick adds to manage.py."""
