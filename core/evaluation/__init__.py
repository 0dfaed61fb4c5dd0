"""Scoring against a gold standard, summaries and synthetic data."""
