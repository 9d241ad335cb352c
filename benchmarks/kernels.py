"""The hot paths against plain NumPy, and against the minimum arithmetic that they require."""

import tracemalloc
from functools import partial

import numpy as np

import parc_dash as parc
from benchmarks.tables import benchmark, format_duration, time_functions
from parc_dash.models.echo_state.adjacency import RecurrentMatrix, draw_graph


def _compute_reference_exponent(matrix, steps):
    """Return the largest Lyapunov exponent of `x → tanh(matrix @ x)`, by a plain loop."""
    state, tangent, total = np.cos(np.arange(matrix.shape[0])), np.ones(matrix.shape[0]), 0.0
    for _ in range(steps):
        state = np.tanh(matrix @ state)
        tangent = (1 - state**2) * (matrix @ tangent)
        norm = np.linalg.norm(tangent)
        tangent /= norm
        total += np.log(norm)
    return total / steps


def _time_transition_search(name):
    preset = parc.preset(name)
    *models, reference_model = (
        parc.train(preset.recordings(), preset.settings.replace(seed=seed)) for seed in range(6)
    )
    jacobian = reference_model.map.compute_jacobian(*reference_model.central_fixed_point)
    return time_functions(
        lambda: parc.find_transitions(models.pop(), preset.bounds),
        lambda: [np.linalg.eigvals(jacobian) for _ in range(10)],
    )


def _time_radius_scan(is_dense):
    radii, graph = np.geomspace(0.1, 20, 40), draw_graph(parc.Hyperparameters())
    matrices = [graph.scale_to_radius(radius) for radius in radii]
    if is_dense:
        matrices = [matrix.toarray() for matrix in matrices]
    return time_functions(
        lambda: parc.lyapunov(radii, steps=2000),
        lambda: [_compute_reference_exponent(matrix, 2500) for matrix in matrices],
        repeats=3,
    )


def _format_comparison(label, baseline_label, times):
    parc_cell, baseline_cell = map(format_duration, times)
    return label, parc_cell, baseline_label, baseline_cell, f"{times[1] / times[0]:.1f}×"


@benchmark("analyses")
def time_analyses():
    """Time the analyses against a baseline in the same run."""
    yield "Work at m = 300", "parc-dash", "Yardstick", "Its time", "Ratio"
    for name in ("paper-cycle", "paper-torus"):
        times = _time_transition_search(name)
        yield _format_comparison(f"All transitions of `{name}`", "ten `eigvals`", times)
    for library in ("NumPy", "SciPy sparse"):
        times = _time_radius_scan(is_dense=library == "NumPy")
        yield _format_comparison("Exponents at 40 radii", f"a {library} loop over radii", times)


def _build_hot_paths(recordings, size):
    """Return pairs of a hot path and its minimum arithmetic, by label."""
    settings = parc.Hyperparameters(size=size)
    model = parc.train(recordings, settings)
    states, initial_states = np.ones((5700, size)), model.sample_states(3.7, 32)

    def run_arithmetic(batch_size, steps, dtype=float):
        matrix = RecurrentMatrix(model.map.reservoir.adjacency, dtype)
        x, y = np.zeros((2, size, batch_size), dtype)
        for _ in range(steps):
            matrix.add_product(x, y)
            np.exp(x, y)

    return {
        "Train, network drawn": (
            lambda: parc.train(recordings, settings),
            lambda: (run_arithmetic(48, 125), states.T @ states),
        ),
        "One run": (lambda: model.predict(3.7, 2000), lambda: run_arithmetic(1, 2000)),
        "Sweep of 24": (
            lambda: model.predict(np.linspace(3.4, 3.8, 24), 500),
            lambda: run_arithmetic(24, 500),
        ),
        "32 orbits of a crisis search": (
            lambda: model.map.float32_runner.run(initial_states, np.full(32, 3.7), 500),
            lambda: run_arithmetic(32, 500, np.float32),
        ),
    }


@benchmark("limits")
def time_hot_paths():
    """Time each hot path against its matrix products and one exponential per neuron and step."""
    recordings = parc.simulate("stuart-landau", [3.65, 3.70, 3.75])
    yield "Work", "m", "parc-dash", "Bare products and `exp`", "Times the limit"
    for size in (300, 1000):
        for label, calls in _build_hot_paths(recordings, size).items():
            times = time_functions(*calls)
            yield label, size, *map(format_duration, times), f"{times[0] / times[1]:.1f}"


@benchmark("scaling")
def measure_training_scaling():
    """Measure the time and the peak allocation of training against the number of rows."""
    yield "Rows at m = 420", "Time", "Per row", "Peak allocation"
    settings = parc.Hyperparameters(size=420)
    for row_count in (1000, 10_000, 45_000, 100_000, 450_000, 1_000_000):
        phases = np.arange(row_count // 4)[:, None] * [0.1, 0.17, 0.23, 0.31]
        recordings = [parc.Recording(eps, eps * np.sin(phases)) for eps in (0.2, 0.3, 0.4, 0.5)]
        (seconds,) = time_functions(partial(parc.train, recordings, settings), repeats=2)
        tracemalloc.start()
        parc.train(recordings, settings)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield (
            f"{row_count:,}",
            format_duration(seconds),
            f"{1e6 * seconds / row_count:.1f} µs",
            f"{peak_bytes / 1e6:.0f} MB",
        )


def _time_products(size):
    adjacency = draw_graph(parc.Hyperparameters(size=size)).adjacency
    matrix, state, output = RecurrentMatrix(adjacency), np.ones((size, 1)), np.zeros((size, 1))
    return time_functions(
        lambda: [matrix.add_product(state, output) for _ in range(1000)],
        lambda: [np.add(output, adjacency @ state, out=output) for _ in range(1000)],
    )


@benchmark("sparse_product")
def time_sparse_product():
    """Time 1,000 products by SciPy's compiled routine, called directly and through `A @ x`."""
    yield "m", "Called directly", "`out += A @ x`"
    for size in (100, 300, 1000):
        yield size, *map(format_duration, _time_products(size))
