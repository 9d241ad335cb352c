"""Archive what a release stores, together with what that release shows for it.

In a checkout of the release, run `PYTHONPATH=. python PATH/make_archive.py OUTPUT.zip`.
"""

import io
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import parc_dash as parc
from parc_dash.dashboard.app import create_app
from parc_dash.dashboard.rendering import render_panels

VISITOR_TOKEN = "t" * 43


def save_models(directory):
    """Save one model of each kind that the release has, and return each one's prediction."""
    recordings = parc.simulate("logistic", [2.7, 2.8, 2.9], 20, runs=10, kick=0.1)
    models = {"echo-state": parc.train(recordings, parc.preset("logistic").settings)}
    if hasattr(parc, "NextGeneration"):
        models["next-generation"] = parc.train(recordings, parc.NextGeneration(washout=2))
        models["delay-line"] = parc.train(recordings, parc.DelayLine(size=20, washout=2))
        models["state-space"] = parc.forecast(recordings, (2.6, 3.1)).model
        plane = parc.preset("detuning")
        plane_recordings = [
            parc.Recording(tuple(recording.point), recording.values[:60], recording.dt)
            for recording in plane.recordings()[::4]
        ]
        models["plane"] = parc.train(plane_recordings, parc.Hyperparameters(size=30, washout=5))
    expected = {}
    for name, model in models.items():
        parc.save(model, directory / f"{name}.npz")
        parameter = (4.0, 5.0) if name == "plane" else 2.85
        expected[f"{name}.npz"] = {
            "parameter": parameter,
            "prediction": model.predict(parameter, 10).tolist(),
            "settings": dict(model.settings),
            "sums": [float(recording.values.sum()) for recording in model.recordings],
        }
    return recordings, expected


def run_forecast(visitor, query):
    request = {"serial": 1, "tab": "a", "viewer": "a", "idle": True, "query": query}
    request |= {"panels": ["understood", "answer"], "switches": {"forecast": True}}
    while True:
        panels = render_panels(request, visitor)["panels"]
        if not any(panel["pending"] for panel in panels.values()):
            return {name: panel["content"] for name, panel in panels.items()}
        time.sleep(0.2)


def main(output_path):
    directory = Path(tempfile.mkdtemp())
    os.environ.update(PARC_DATA_DIR=f"{directory}/data", PARC_CACHE_DIR=f"{directory}/cache")
    os.environ.update(PARC_WARM_UP="0")
    recordings, models = save_models(directory)
    client = create_app().server.test_client()
    client.set_cookie("parc_visitor", VISITOR_TOKEN)

    rows = {}
    for run, recording in enumerate(recordings):
        samples = recording.values[:, 0].tolist()
        rows.setdefault(recording.parameter, []).extend(f"{run},{x!r},1\n" for x in samples)
    files = [
        (io.BytesIO(("run,x,gain\n" + "".join(lines)).encode()), f"r_{index}.csv")
        for index, lines in enumerate(rows.values(), start=1)
    ]
    query = client.post("/uploads", data={"files": files}).json
    query |= {"parameters": "2.7,2.8,2.9", "role2": "ignored", "low": "2.6", "high": "3.1"}
    (visitor_directory,) = directory.glob("data/visitors/*")
    panels = run_forecast(visitor_directory.name, query)
    (findings_path,) = visitor_directory.glob("*/findings.json")
    result_name = findings_path.parent.name
    client.post(f"/uploads/{query['upload']}/share", json={"query": query})  # where it exists
    model_file = (io.BytesIO((directory / "echo-state.npz").read_bytes()), "echo-state.npz")
    model_name = client.post("/uploads", data={"files": model_file}).json["data"]
    contents = [json.loads(path.read_text()) for path in visitor_directory.glob("*/contents.json")]

    expected = {
        "visitor_token": VISITOR_TOKEN,
        "query": query,
        "links": [item["link"] for item in contents if "link" in item],
        "result_name": result_name,
        "model_name": model_name,
        "read_rows": panels["understood"]["rows"],
        "answer_text": panels["answer"]["text"],
        "numbers": client.get(f"/results/{result_name}/numbers.json").json,
        "models": models,
    }
    (directory / "expected.json").write_text(json.dumps(expected))
    shutil.make_archive(str(output_path.with_suffix("")), "zip", directory)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
