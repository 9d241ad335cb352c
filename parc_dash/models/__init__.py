"""Learned maps: their protocols, training and serialization, and each kind of model."""
