"""The default method. docs/methods.md gives its model in formulas."""
