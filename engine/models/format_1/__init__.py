"""The two default models of 0.1.0, as far as their files need them to draw maps."""
