"""The computations behind the panels."""
