"""Calluna's headless engine. It never imports qgis."""

__version__ = "0.1.0"
