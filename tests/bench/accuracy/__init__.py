"""The accuracy benchmark. No data set is scored with a model that was trained on it."""
