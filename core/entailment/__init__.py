"""Textual entailment: KSU's systems from NTCIR-11 RITE-VAL, and the `best` system."""
