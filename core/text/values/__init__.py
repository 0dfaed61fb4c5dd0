"""Canonical forms of typed values: numbers, dates, places and personal names."""
