"""Conversion of a method's decision into verdicts and explanations."""
