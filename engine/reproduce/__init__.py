"""The papers' experiments. No other command imports this package."""
