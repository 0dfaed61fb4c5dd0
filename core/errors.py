"""The base class of user-facing errors."""


class ConsenseError(Exception):
    """Invalid input or an unsafe state. The message gives the location and cause; no traceback is printed."""
