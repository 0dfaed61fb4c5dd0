"""Message types, slot definitions, input limits and message identity."""
