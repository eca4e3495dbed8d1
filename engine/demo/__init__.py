"""Synthetic scenes, and the demo that trains on them and maps them."""
