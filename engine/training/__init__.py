"""Sampling, splits and the one training loop."""
