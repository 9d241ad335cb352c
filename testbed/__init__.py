"""Reference systems, data sets and tools that the tests and the benchmarks share."""
