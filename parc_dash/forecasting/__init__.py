"""Forecasts from raw recordings: preprocessing, classical baselines and model selection."""
