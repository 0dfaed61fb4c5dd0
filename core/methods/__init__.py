"""Validation methods: the interface, the registry, shared numerical code and the implementations."""
