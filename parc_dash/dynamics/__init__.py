"""Numerical analysis of any map x ↦ f(x, ε) that has a step and a Jacobian."""
