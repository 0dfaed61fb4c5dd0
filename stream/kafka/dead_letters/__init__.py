"""Dead letters: their record format, reading them, and resending them."""
