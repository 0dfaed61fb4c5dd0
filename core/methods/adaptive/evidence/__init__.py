"""Features and a model of how well the `evidence` passage of an answer supports its filler."""
