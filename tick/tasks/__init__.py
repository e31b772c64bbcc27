"""Task rows: making them, planning them and keeping them in line with the code."""
