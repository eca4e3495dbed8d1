"""Finish a map: rename and merge classes, repaint ground, and remove small patches."""
