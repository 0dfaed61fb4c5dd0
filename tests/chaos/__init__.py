"""Exactly-once tests: worker processes and a broker under load, with injected faults. See `make chaos`."""
