"""Compare two flights of one site."""
