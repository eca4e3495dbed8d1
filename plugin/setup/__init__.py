"""Build the private Python environment that the engine runs in."""
