"""The modal model: the poles and shapes of a linear system, identified at each value of ε."""
