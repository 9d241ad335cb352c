"""Recorded time series."""
