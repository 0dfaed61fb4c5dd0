"""The HTML report. Only `consense report` imports it, since its libraries are slow to load."""
