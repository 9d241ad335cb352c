"""The method of Kong, Fan, Grebogi and Lai for crises, against parc-dash on the same data.

Their reservoir has a symmetric Gaussian network, squares every second state before the readout,
and is the best of several by validation error. The same search then locates each model's crisis.
"""

import numpy as np
from scipy import sparse

import parc_dash as parc
from benchmarks.tables import benchmark, format_error, map_parallel
from parc_dash.dynamics.crises import find_crisis
from parc_dash.dynamics.envelope import Envelope
from parc_dash.dynamics.maps import ObservedMap
from parc_dash.inference.crises import MEMBER_COUNT

SEED_COUNT = 8
HYPERPARAMETERS = {  # m, degree, ρ, b, k_b, ε_b, α, β
    "ikeda": (400, 283, 0.17, 2.6, 0.35, -0.47, 1.0, 1e-6),
    "food-chain": (900, 4, 2.3, 3.6, 0.5, 2.2, 0.3, 3e-5),
}


def _compute_features(states):
    """Square every second state."""
    features = states.copy()
    features[1::2] **= 2
    return features


class KongReservoir(ObservedMap):
    """One trained reservoir of their design."""

    def __init__(self, recordings, hyperparameters, rng):
        size, degree, radius, scale, self.gain, self.offset, self.leak_rate, ridge = hyperparameters
        upper = np.triu(rng.normal(size=(size, size)) * (rng.random((size, size)) < degree / size))
        adjacency = upper + np.triu(upper, 1).T
        adjacency *= radius / np.abs(np.linalg.eigvalsh(adjacency)).max()
        self.adjacency = adjacency if degree > 0.15 * size else sparse.csr_array(adjacency)
        self.input_weights = rng.uniform(-scale, scale, (size, recordings[0].values.shape[1] + 1))
        values = np.array([recording.values for recording in recordings]).transpose(1, 2, 0)
        self.parameters = np.array([recording.parameter for recording in recordings])
        washout, states = min(100, len(values) // 4), [np.zeros((size, len(recordings)))]
        for sample in values[:-1]:
            states.append(self.step_open_loop(states[-1], sample, self.parameters))
        self.states = np.array(states[1 + washout :])
        features = np.hstack([_compute_features(state) for state in self.states])
        targets = np.hstack(values[1 + washout :])
        gram = features @ features.T + ridge * np.eye(size)
        self.readout = np.linalg.solve(gram, features @ targets.T).T
        horizon = min(200, len(self.states))
        residuals = [
            self.run(self.states[start], self.parameters, horizon)[0].transpose(1, 2, 0)
            - values[1 + washout + start :][:horizon]
            for start in range(0, len(self.states) - horizon + 1, 800)
        ]
        self.validation_error = np.square(residuals).mean()

    def step_open_loop(self, states, samples, parameters):
        """Apply Eq. 3."""
        drive = self.input_weights @ np.vstack([samples, self.gain * (parameters - self.offset)])
        activations = np.tanh(self.adjacency @ states + drive)
        return (1 - self.leak_rate) * states + self.leak_rate * activations

    def run(self, states, parameters, steps):
        """Run the closed loop."""
        outputs = []
        for _ in range(steps):
            outputs.append(self.readout @ _compute_features(states))
            states = self.step_open_loop(states, outputs[-1], parameters)
        return np.transpose(outputs, (2, 0, 1)), states


def _measure_errors(name, seed):
    """Return the absolute error in the critical value of their method, and of parc-dash."""
    preset, rng = parc.preset(name), np.random.default_rng(seed)
    recordings, critical_value = preset.recordings(), preset.known[0].parameter
    reservoir = min(
        (KongReservoir(recordings, HYPERPARAMETERS[name], rng) for _ in range(MEMBER_COUNT)),
        key=lambda candidate: candidate.validation_error,
    )
    origin = preset.training_values[-1]
    second_half = reservoir.states[len(reservoir.states) // 2 :]
    states = np.hstack(second_half[:, :, reservoir.parameters == origin])
    initial_states = states[:, :: states.shape[1] // 32][:, :32]
    envelope = Envelope.from_series(
        np.concatenate([run.values for run in recordings if run.parameter == origin])
    )
    crisis = find_crisis(reservoir, initial_states, origin, preset.bounds[1], envelope)
    model = parc.train(recordings, preset.settings.replace(seed=seed))
    transitions = parc.find_transitions(model, preset.bounds)
    parc_errors = [abs(transition.parameter - critical_value) for transition in transitions]
    return abs((crisis.parameter or np.inf) - critical_value), min(parc_errors, default=np.inf)


@benchmark("kong")
def compare_crisis_methods():
    """Give both methods the preset's recordings and seven reservoirs."""
    yield "System", "Seeds", "Their median", "Their worst", "Our median", "Our worst"
    for name in HYPERPARAMETERS:
        results = map_parallel(_measure_errors, [(name, seed) for seed in range(SEED_COUNT)])
        cells = (
            format_error(statistic(errors))
            for errors in np.transpose(results)
            for statistic in (np.median, np.max)
        )
        yield f"`{name}`", f"0 to {SEED_COUNT - 1}", *cells
