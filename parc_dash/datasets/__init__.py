"""Worked examples: simulated data, presets, and the comparison with the true answer."""
