"""Register the reference tables, so that they are regenerated with the measured ones."""

from benchmarks.tables import BENCHMARKS
from testbed.reference_tables import REFERENCE_TABLES

BENCHMARKS.update(REFERENCE_TABLES)
