"""JSON records to a validated, deduplicated table of answers."""
