"""Text normalization and analysis, shared by the validation methods and entailment."""
