"""Defaults and choices of the settings. This module has no imports, which keeps `--help` fast."""

METHOD_NAMES = ("adaptive", "uniform", "invrank", "logreg", "svm-uniform", "svm-logreg")
DEFAULT_METHOD = METHOD_NAMES[0]
OUTPUT_FORMATS = ("jsonl", "csv", "parquet", "tac", "sfv")
PAIR_SYSTEMS = ("best", "sv-01", "sv-02", "sv-03")
STATEMENT_SYSTEMS = ("fv-01", "fv-02", "fv-03")
SASL_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM")
WINDOW_GAP_S, WINDOW_MAX_AGE_S, BUFFER_MIB = 30, 300, 256
