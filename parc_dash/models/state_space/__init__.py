"""Polynomial dynamics with hidden states, fitted by the prediction-error method."""
