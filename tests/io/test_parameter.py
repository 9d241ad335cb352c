import pickle

import numpy as np
import pandas as pd
import pytest

import parc_dash as parc
from tests.io.samples import (
    ROWS,
    SERIES,
    TIMES,
    assert_matches_series,
    format_single_run,
    format_table,
)


def named(*names):
    return {f"{name}.csv": format_single_run((1.5, 2.5)[i % 2]) for i, name in enumerate(names)}


@pytest.mark.parametrize(
    ("names", "values", "axis"),
    [
        (["Rv_54.25", "Rv_55"], [54.25, 55], "Rv"),
        (["run1_mu_-0.5", "run2_mu_0p25"], [-0.5, 0.25], "mu"),
        (["rig2_flow-3.5", "rig2_flow-4"], [3.5, 4], "flow"),
        (["mu-0.1", "mu0.1"], [-0.1, 0.1], "mu"),
        (["-0.2", "-0.1"], [-0.2, -0.1], "ε"),
        (["20240501_1.35", "20240501_1.5"], [1.35, 1.5], "ε"),
        (["2024-05-01_2", "2024-05-02_4"], [2, 4], "ε"),
        (["pendulum2_1.35", "pendulum2_1.5"], [1.35, 1.5], "ε"),
        (["drive_800mV", "drive_1V"], [0.8, 1], "drive (V)"),
        (["R_900", "R_1.1k"], [900, 1100], "R"),
        (["T300K", "T310K"], [300, 310], "T (K)"),
        (["v14_9", "v15_6", "v16"], [14.9, 15.6, 16], "v"),
        (["run1_20", "run2_30"], [20, 30], "ε"),
        (["test1_r=3", "test2_r=4"], [3, 4], "r"),
        (["scope_7_gain_0.5", "scope_8_gain_0.7"], [0.5, 0.7], "gain"),
        (["mu_1e-3", "mu_2e-3", "mu_2e-3 (1)"], [0.001, 0.002, 0.002], "mu"),
        (["C1--1.5V--00000", "C1--2V--00000"], [1.5, 2], "ε (V)"),
        (["R_4k7", "R_10k", "R_680"], [4700, 10_000, 680], "R"),
        (["C_680n", "C_1µ"], [6.8e-7, 1e-6], "C"),
        (["bias_minus2V", "bias_0V", "bias_plus2V"], [-2, 0, 2], "bias (V)"),
        (["1.2/data", "1.35/data"], [1.2, 1.35], "ε"),
    ],
    ids=str,
)
def test_values_in_names(read, names, values, axis):
    reading = read(named(*names))
    assert ([each.parameter for each in reading], reading.labels.parameter_axis) == (values, axis)
    assert [each.parameter for each in reading.files] == values


@pytest.mark.parametrize(
    ("names", "doubt"),
    [
        (["run1", "run2"], "neither in the file nor plain"),
        (["scope_0", "scope_1", "scope_2"], "only count"),
        (["mouse_1", "mouse_2", "mouse_3"], "only count"),
        (["tek0007", "tek0012"], "only count"),
        (["mouse12", "mouse15"], "only count"),
        (["V237", "V215"], "decimal point"),
        (["mu_05", "mu_10"], "decimal point"),
        (["a1.5b2", "a3b4"], r"a in the names \(1.5 and 3\) or b in the names \(2 and 4\)"),
        (["mu-1", "mu-2"], r"\(1 and 2\) or mu in the names \(-1 and -2\)"),
        (
            ["mu_m0p5", "mu_0p5", "mu_1p5"],
            r"\(-0.5, 0.5 and 1.5\), though the words before them differ",
        ),
        (["pendulum2_3", "pendulum2_4"], r"\(2.3 and 2.4\) or .*\(3 and 4\)"),
        (["v14_1", "v14_2", "v15_1", "v15_2"], r"\(14 and 15\)"),
        (["drive_2V", "drive_3mA"], "units differ"),
    ],
    ids=str,
)
def test_unclear_names_are_a_question(read, names, doubt):
    with pytest.raises(parc.Question, match=doubt) as caught:
        read(named(*names))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    for answer in caught.value.answers[:-1]:
        if answer.option == "parameter_from":
            reading = read(named(*names), parameter_from=answer.value, same_value="runs")
            assert f"{reading[0].parameter:g}" in answer.label


def test_typed_values_go_with_their_files(read):
    files = named("scope_0", "scope_1")
    assert_matches_series(read(files, [1.5, 2.5]))
    assert_matches_series(read(files, {"scope_1.csv": 2.5, "scope_0.csv": 1.5}))
    assert_matches_series(read(named("mu_1.5", "mu_25"), {"mu_25.csv": 2.5}))
    with pytest.raises(parc.ParcError, match=r"value for scope_1\.csv must be a number, not “x”"):
        read(files, [1.5, "x"])


def with_room(eps, steps=10):
    rows = [[*row[1:], 21 + i // steps / 10] for i, row in enumerate(ROWS) if row[0] == eps]
    return format_table("time,x,y,room", rows=rows)


@pytest.mark.parametrize("steps", [10, 40])
def test_a_stepping_column_does_not_override_the_names(read, steps):
    files = {f"wind_{eps}.csv": with_room(eps, steps) for eps in SERIES}
    with pytest.raises(parc.Question, match=r"wind in the names \(1.5 and 2.5\) or .*room"):
        read(files)
    assert_matches_series(read(files, columns={"room": "ignored"}))


def test_a_slow_sensor_is_not_taken_for_want_of_anything_else(read):
    with pytest.raises(parc.Question, match="room"):
        read({f"scope_{i}.csv": with_room(eps) for i, eps in enumerate(SERIES)})


def test_a_column_that_is_constant_in_each_file(read):
    texts = [format_table("wind,time,x,y", rows=part) for part in (ROWS[:40], ROWS[40:])]
    assert_matches_series(read(dict(zip(["scope_0.csv", "scope_1.csv"], texts, strict=True))))
    assert_matches_series(read(dict(zip(["u_1.5.csv", "u_2.5.csv"], texts, strict=True))))


@pytest.mark.parametrize("name", ["sample_id", "tsid", "thing"])
def test_a_column_that_names_records_is_a_question(read, name):
    text = format_table(f"{name},time,x,y", rows=[[int(p), *rest] for p, *rest in ROWS])
    with pytest.raises(parc.Question, match=name):
        read(text)
    assert [each.parameter for each in read(text, parameter_from=name)] == [1, 2]


def test_a_number_in_the_header_can_be_chosen(read):
    files = {f"V{100 * e:.0f}.csv": f"Speed: {e} m/s\n{format_single_run(e)}" for e in SERIES}
    with pytest.raises(parc.Question, match=r"Speed \(1.5 and 2.5\)"):
        read(files)
    assert_matches_series(reading := read(files, parameter_from="Speed"))
    assert reading.labels.at(2) == "Speed = 2 m/s"


def test_runs_ramps_and_corrections(read):
    for name in ("run", "specimen"):
        rows = [[p, "AB"[t >= 1], x, y] for p, t, x, y in ROWS]
        runs = read(format_table(f"parameter,{name},x,y", rows=rows))
        np.testing.assert_array_equal(runs[1].values, SERIES[1.5][20:])
    (ramp,) = read(format_table(rows=[[i / 100, i, *row[2:]] for i, row in enumerate(ROWS)]))
    assert ramp.parameters == pytest.approx(np.arange(80) / 100)
    corrected = read(format_table(), columns={"Y": "ignored"}, dt=2)
    assert (corrected[0].values.tolist(), corrected[0].dt) == (SERIES[1.5][:, :1].tolist(), 2)


def test_variables_that_share_one_column_are_a_question(read):
    rows = [[p, t, "xy"[i], row[i]] for p, t, *row in ROWS for i in (0, 1)]
    with pytest.raises(parc.Question, match="each time has 2 rows, which what tells apart"):
        read(format_table("parameter,time,what,value", rows=rows))


def channels(pattern, tags, header=""):
    return {
        pattern.format(eps, tag): format_table(
            header.format(tag), rows=zip(TIMES, column, strict=True)
        )
        for eps, values in SERIES.items()
        for tag, column in zip(tags, values.T, strict=True)
    }


def test_one_file_for_each_channel(read):
    assert_matches_series(reading := read(channels("V{}_{}.CSV", ["CH1", "CH2"])))
    assert reading.variables == ("CH1", "CH2")
    assert_matches_series(read(channels("mu_{}_{}.csv", ["heave", "pitch"], "time,{}")))
    unsure = channels("mu_{}_{}.csv", ["heave", "pitch"])
    with pytest.raises(parc.Question, match="separate runs, or channels"):
        read(unsure)
    assert_matches_series(read(unsure, same_value="channels"))
    assert len(read(unsure, same_value="runs")) == len(read(channels("mu_{}_run{}.csv", "12"))) == 4


def test_files_must_hold_the_same_variables(read):
    swapped = format_table("time,Y,X", rows=[[t, y, x] for _, t, x, y in ROWS[40:]])
    assert_matches_series(read({"mu_1.5.csv": format_single_run(1.5), "mu_2.5.csv": swapped}))
    others = {
        "mu_1.5.csv": format_single_run(1.5),
        "mu_2.5.csv": format_single_run(2.5, "time,current,voltage"),
    }
    with pytest.raises(parc.Question, match=r"current and voltage.*x and y"):
        read(others)
    assert_matches_series(read(others, match="position"))


def test_units_are_converted_or_refused(read):
    milli = format_table(
        "t (ms),x (mV),y", rows=[[1000 * t, 1000 * x, y] for _, t, x, y in ROWS[:40]]
    )
    reading = read({"mu_1.5.csv": milli, "mu_2.5.csv": format_single_run(2.5, "t (s),x (V),y")})
    assert_matches_series(reading)
    assert (reading.variables, reading.labels.time_unit) == (("x (V)", "y"), "s")
    for header, units in (("t (s),x (A),y", "mV in mu_1.5.csv and A in"), ("t,x,y", "no stated")):
        with pytest.raises(parc.ParcError, match=units):
            read({"mu_1.5.csv": milli, "mu_2.5.csv": format_single_run(2.5, header)})


def test_a_parameter_column_in_another_unit_is_converted():
    samples = {"t": np.arange(30.0), "x": np.sin(np.arange(30))}
    frames = [
        pd.DataFrame({title: value, **samples})
        for title, value in (("eps (V)", 1.5), ("eps (mV)", 2500.0))
    ]
    with pytest.warns(parc.ReadingWarning):
        first, second = parc.read(frames)
    assert second.parameter / first.parameter == pytest.approx(2.5 / 1.5)


def test_a_file_that_was_saved_twice_is_pointed_out(read):
    (note,) = read(named("heat_2", "heat_3", "heat_4")).cautions
    assert "heat_2.csv and heat_4.csv" in note


def test_segments_that_restate_their_start_are_one_recording(read):
    def segments(eps):
        rows = [row[1:] for row in ROWS if row[0] == eps]
        return "".join(
            format_table(f"X0,{rows[i][0]}\ntime,x,y", rows=rows[i : i + 20]) for i in (0, 20)
        )

    assert_matches_series(read({f"mu_{eps}.lvm": segments(eps) for eps in SERIES}))


def test_values_and_runs_side_by_side(read):
    rows = np.column_stack([TIMES, *SERIES.values()])
    assert_matches_series(
        reading := read(format_table("time,x mu=1.5,y mu=1.5,x mu=2.5,y mu=2.5", rows=rows))
    )
    assert reading.variables == ("x", "y")
    text = format_table("time,x (V) Run #1,y Run #1,x (V) Run #2,y Run #2", rows=rows)
    reading = read({"mu_3.5.csv": text, "mu_4.5.csv": text})
    assert [each.parameter for each in reading] == [3.5, 3.5, 4.5, 4.5]
    np.testing.assert_array_equal(reading[1].values, SERIES[2.5])


def test_runs_that_are_stacked_along_a_list_of_values(read):
    stack = np.array(list(SERIES.values()))
    assert_matches_series(
        read({"sweep.npz": lambda path: np.savez(path, t=TIMES, eps=list(SERIES), x=stack)})
    )


@pytest.mark.parametrize(
    ("header", "cell", "doubt"),
    [
        ("variable", lambda i: "xy"[i // 20 % 2], "which variable"),
        ("a", "A -> {}".format, "samples"),
    ],
)
def test_text_that_may_matter_is_not_dropped(read, header, cell, doubt):
    with pytest.raises(parc.Question, match=doubt):
        read(
            format_table(
                f"parameter,time,x,y,{header}", rows=[[*r, cell(i)] for i, r in enumerate(ROWS)]
            )
        )
