"""Validation of a finite input, from files, the Python API or a journal."""
