import base64
import gzip
import json
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parc_dash.dashboard import background, sweep
from parc_dash.dashboard.panels import PANELS
from parc_dash.dashboard.rendering import render_panels
from parc_dash.dashboard.server import jobs
from parc_dash.dashboard.state import parse_state
from parc_dash.dashboard.tasks import predictions
from parc_dash.datasets.presets import PRESETS
from parc_dash.plotting.markup import ASSETS_DIRECTORY
from testbed.programs import require_program

JSON_VALUES = st.recursive(
    st.none() | st.integers(2, 4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
)
PATCH_SCRIPT = """
import { createInterface } from "node:readline";
import { applyPatch } from "./patch.js";
for await (const line of createInterface({ input: process.stdin })) {
  const [base, patch] = JSON.parse(line);
  const result = applyPatch(base, patch);
  console.log(JSON.stringify([base, result]));
}"""


@pytest.fixture(scope="module")
def apply_patch():
    """Call the browser's `applyPatch` in Node, and check that it does not modify `base`."""
    command = [require_program("node"), "--input-type=module", "--eval", PATCH_SCRIPT]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ASSETS_DIRECTORY, encoding="utf-8", **pipes) as node:

        def apply_patch(base, patch):
            print(json.dumps([base, patch]), file=node.stdin, flush=True)
            base_afterwards, result = json.loads(node.stdout.readline())
            assert base_afterwards == base
            return result

        yield apply_patch


def decode_trace(content, name, axis="y"):
    array = next(trace for trace in content["figure"]["data"] if trace["name"] == name)[axis]
    return np.frombuffer(base64.b64decode(array["bdata"]), array["dtype"])


@given(old=JSON_VALUES, new=JSON_VALUES)
def test_the_browser_reconstructs_a_value_from_its_patch(apply_patch, old, new):
    assert apply_patch(old, sweep.compute_patch(old, new)) == new


@pytest.mark.parametrize("name", PRESETS)
def test_levels_cover_the_slider_range_with_distinct_positions(name):
    state = parse_state({"preset": name})
    low, high, step = state.source.slider_range
    levels = [sweep.get_parameter_values(state, level) for level in range(len(sweep.LEVELS))]
    values = np.sort(np.concatenate(levels))
    assert (len(set(values)), values[0], values[-1]) == (sweep.FRAME_COUNT, low, high)
    assert values / step == pytest.approx(np.round(values / step))


@pytest.mark.parametrize("kind", ["echo-state", "next-generation", "delay-line"])
def test_every_frame_matches_the_model_at_its_parameter(apply_patch, kind, caplog):
    state = parse_state({"preset": "cycle", "reservoir": kind, "m": "120", "var": "2"})
    model, panels = predictions.get_model(state), None
    level = sweep.make_level_task(state, 0, list(PANELS)).get_result(state)
    for text, patch in json.loads(gzip.decompress(level)):
        parameter, panels = float(text), apply_patch(panels, patch)
        predicted = decode_trace(panels["series"], "Predicted")
        assert predicted == pytest.approx(model.predict(parameter, len(predicted))[:, 2], abs=1e-6)
        start = model.get_recordings_at(parameter)[0].values[-1]
        expected = state.source.system.compute_trajectory(start, parameter, len(predicted))[:, 2]
        assert decode_trace(panels["series"], "Actual") == pytest.approx(expected, abs=1e-5)
        real, imaginary = (decode_trace(panels["eigenvalues"], "Leading", axis)[0] for axis in "xy")
        assert complex(real, imaginary) == pytest.approx(model.eigenvalues(parameter)[0], abs=1e-8)
        assert f"At ε = {text} " in panels["verdict"]["text"]
    assert not caplog.records


def test_a_precomputed_first_screen_needs_no_job(queue):
    query, names = {"preset": "logistic"}, [panel.name for panel in background.FIRST_SCREEN_PANELS]
    background.precompute_first_screen.get_result(parse_state(query))
    response = render_panels({"tab": "", "query": query, "panels": names}, "")
    assert response["sweep_id"]
    assert not any(panel["pending"] for panel in response["panels"].values())
    background.queue_warm_up()
    queued_presets = {job.spec.query["preset"] for job in jobs.read_queue().values()}
    assert queued_presets == set(PRESETS) - {"logistic"}
