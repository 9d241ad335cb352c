"""Every accuracy and speed figure in the docs. Run `python -m benchmarks`."""
