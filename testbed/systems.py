"""Systems built from Python functions."""

import parc_dash as parc


def make_map(rule, variables=1, start=None, **options):
    """Wrap the update function `rule` as a discrete system, without a pilot run."""
    return _make_system(rule, start or (0.1,) * variables, flow=False, **options)


def make_flow(rule, variables, dt, start=None, substep=0.025, **options):
    """Wrap the vector field `rule` as a continuous system, without a pilot run."""
    return _make_system(rule, start or (0.1,) * variables, dt=dt, substep=substep, **options)


def _make_system(rule, start, settling_time=1000, **options):
    options |= {"train": (0, 1, 2), "range": (0, 3), "settling_time": settling_time}
    return parc.equations(rule, start=start, **options)
