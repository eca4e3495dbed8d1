"""Metrics, estimators, cover and reports."""
