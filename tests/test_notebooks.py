import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest

import parc_dash as parc
from parc_dash.provenance import hash_recordings
from tests.support import make_ring_downs


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.parent.glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_a_notebook_runs_and_shows_a_transition_and_figures(path):
    book = nbclient.execute(nbformat.read(path, 4), timeout=600)
    shown = [each.get("data", {}) for cell in book.cells for each in cell.get("outputs", [])]
    assert sum("application/vnd.plotly.v1+json" in each for each in shown) == 3
    assert any("<td>Hopf bifurcation</td>" in each.get("text/html", "") for each in shown)


@pytest.fixture(scope="module")
def frame():
    tables = (
        pd.DataFrame(each.values, columns=["<b>x</b> (mm)", "y (mm)"]).assign(
            parameter=each.parameter, run=number, time=0.1 * np.arange(len(each))
        )
        for number, each in enumerate(make_ring_downs(0.02))
    )
    return pd.concat(tables, ignore_index=True)


@pytest.fixture(scope="module")
def result(frame):
    return parc.forecast(frame, (0, 1.3), hold_out=0.2, seed=5)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        lambda f: f.set_index("time"),
        lambda f: f.set_index(["parameter", "run", "time"]),
        lambda f: f.convert_dtypes(),
        lambda f: f.assign(run=f.run.map("run {}".format).astype("category")),
        lambda f: f.assign(time=pd.to_timedelta(f.time, unit="s")),
        lambda f: f.assign(time=pd.to_datetime(f.time.round(3), unit="s", utc=True)),
    ],
)
def test_a_frame_gives_its_samples_exactly(frame, change):
    read = parc.read(change(frame))
    assert [(each.parameter, each.dt) for each in read] == [
        (r.parameter, 0.1) for r in make_ring_downs()
    ]
    np.testing.assert_array_equal(np.vstack([r.values for r in read]), frame.iloc[:, :2])


def test_what_is_neither_a_path_nor_a_frame_is_refused():
    with pytest.raises(parc.ParcError, match="Recording"):
        parc.read(np.zeros((9, 2)))


def test_a_forecast_keeps_users_names_as_text_and_can_be_sized_for_a_journal(result):
    figure = result.plot("held_out", column="single")
    assert figure.layout.yaxis.title.text == "&lt;b&gt;x&lt;/b&gt; (mm)"
    assert figure.layout.width / 96 * 25.4 == pytest.approx(86, abs=0.2)
    np.testing.assert_allclose(figure.data[0].y, result.held_out[0].actual[0, :, 0], atol=1e-6)
    assert "Hopf" in result._repr_html_()


def test_a_held_out_value_is_predicted_without_being_trained_on(result, frame):
    assert result.model.training_values.tolist() == [0.4, 0.6, 0.8]
    assert [each.parameter for each in result.held_out] == [pytest.approx(0.2)]
    assert result.held_out[0].error < 0.05
    with pytest.raises(parc.ParcError, match=r"nearest is ε = 0\.4"):
        parc.forecast(frame, (0, 1.3), hold_out=0.45)


def test_the_answer_and_the_model_file_say_how_to_reproduce_them(result, frame, tmp_path):
    record = result.as_dict()["provenance"]
    assert (record["version"], record["seed"]) == (parc.__version__, 5)
    assert record["input_sha256"] == hash_recordings(parc.read(frame))
    assert record["input_sha256"] != hash_recordings(parc.read(frame.iloc[:-1]))
    parc.save(result.model, tmp_path / "model.npz")
    assert parc.load(tmp_path / "model.npz").provenance == record


def test_every_figure_of_a_model_and_a_scan_is_one_of_plotly(model):
    found = parc.find_transitions(model, (3.4, 3.8))
    for name in ("diagram", "series", "eigenvalues", "spectrum", "phase", "modulus"):
        assert isinstance(figure := found.plot(name), go.Figure)
        assert figure.data
    scan = parc.lyapunov([0.5, 1, 2], "free", parc.Hyperparameters(size=30), steps=200)
    assert any(np.allclose(each.y[:1], scan.exponents[0]) for each in scan.plot().data)
    assert found.diagram.extrema.shape[::2] == (len(found.diagram.parameters), 4)
    assert not found.lifetimes.times.size
    with pytest.raises(parc.ParcError, match="choose from diagram"):
        model.plot("picture")


def test_tuning_improves_the_score_that_the_map_shows():
    recordings, settings = make_ring_downs(), parc.Hyperparameters(size=40, density=0.2)
    tuned = parc.tune(recordings, settings, trials=6)
    assert (tuned.size, tuned.seed) == (40, 0)
    assert parc.score(recordings, tuned) < parc.score(recordings, settings) - 1
    grid = parc.score_map(recordings, settings, "input_scale", "ridge")
    cell = settings.replace(input_scale=grid.x[2], ridge=grid.y[4])
    assert grid.scores[4, 2] == parc.score(recordings, cell)
    assert grid.plot().data[0].type == "heatmap"


def test_importing_the_library_loads_no_plotting_or_table_library():
    code = "import sys, parc_dash; print({'plotly', 'pandas', 'dash', 'tqdm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
