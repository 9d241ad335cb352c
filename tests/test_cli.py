import json

import numpy as np
import pytest
from click.testing import CliRunner

from parc_dash.cli import main


def run_cli(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_analyze_prints_one_json_object():
    (transition,) = json.loads(run_cli("analyze paper-cycle --seed 3 --json").stdout)["transitions"]
    assert transition["kind"] == "neimark-sacker"
    assert (transition["parameter"], transition["frequency"]) == pytest.approx(
        (3.625, 4.5 / (2 * np.pi)), abs=0.005
    )


def test_analyze_prints_text():
    assert "true value 3, error" in run_cli("analyze logistic").stdout
    assert "has not learned" in run_cli("analyze paper-cycle --parameter-gain 0").stdout


def test_lyapunov_accepts_list_of_radii():
    result = json.loads(
        run_cli(
            "lyapunov --mode free --radii 0 0.5 7 --weights positive --size 200 --density 0.05 "
            "--json"
        ).stdout
    )
    assert result["radii"] == [0, 0.5, 7]
    assert result["exponents"][1] == pytest.approx(np.log(0.5), abs=0.01)
    assert result["exponents"][2] < -1
    assert result["saturation"] == pytest.approx([0, 0, 1], abs=0.05)
    assert "driven exponent" in run_cli("lyapunov --mode driven --radii 1 --steps 100").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("analyze nothing", "no preset"),
        ("analyze cycle --seed -1", "Seed"),
        ("analyze cycle --density 0", "no loops"),
        ("lyapunov --radii 1 -1", "from 0"),
        ("lyapunov --radii nan", "finite"),
        ("lyapunov --radii 1 --size 1000000", "Reservoir size"),
        ("lyapunov --radii 1 --weights odd", "one of uniform"),
    ],
)
def test_bad_input_exits_2_with_message(line, message):
    result = run_cli(line + " --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(("kind", "tolerance"), [("next-generation", 1e-5), ("delay-line", 1e-3)])
def test_analyze_accepts_other_reservoir_kinds(kind, tolerance):
    result = json.loads(run_cli(f"analyze cycle --reservoir {kind} --seed 4 --json").stdout)
    assert result["transitions"][0]["parameter"] == pytest.approx(3.625, abs=tolerance)
    assert run_cli(f"analyze cycle --reservoir {kind} --density 0.1").exit_code == 2


def test_question_suggests_command_line_options(tmp_path):
    for index in range(3):
        np.savetxt(tmp_path / f"scope_{index}.txt", np.sin(np.arange(50) + index))
    result = run_cli(f"forecast {' '.join(map(str, tmp_path.iterdir()))} --range 0 4")
    assert result.exit_code == 2
    assert "--parameter-from name or --parameters P..." in result.stderr


def test_analyze_accepts_system_file(tmp_path):
    (path := tmp_path / "ricker.toml").write_text(
        'parameter = "r"\nequations = ["x[n+1] = x*exp(r*(1 - x))"]\nstart = { x = 0.5 }\n'
        "train = [1.7, 1.8, 1.9]\nrange = [1.6, 2.3]\n"
    )
    result = json.loads(
        CliRunner().invoke(main, ["analyze", str(path), "--seed", "2", "--json"]).stdout
    )
    (transition,) = result["transitions"]
    assert (transition["true"], transition["parameter"]) == (2, pytest.approx(2, abs=2e-3))
    assert result["provenance"]["seed"] == 2
