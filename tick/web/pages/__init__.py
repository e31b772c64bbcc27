"""The backoffice: one module for each page, with the buttons that belong to it."""
