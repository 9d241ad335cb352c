import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import parc_dash as parc
from parc_dash.io import files
from parc_dash.io.readers import text as body
from tests.io.samples import (
    ROWS,
    SERIES,
    TIMES,
    assert_matches_series,
    format_single_run,
    format_table,
)


def comma(value):
    return str(value).replace(".", ",")


LONG_TABLES = {
    "clean": format_table(),
    "capitals and units": format_table("Parameter,Time (s),X,Y"),
    "tabs and CRLF": format_table("parameter\ttime\tx\ty", "\t").replace("\n", "\r\n"),
    "semicolons and decimal commas": format_table("parameter;time;x;y", ";", comma),
    "quoted decimal commas": format_table(cell=lambda value: f'"{comma(value)}"'),
    "thousands": format_table("parameter;time;x;y", ";", lambda value: f"{value:,.4f}"),
    "white space and comments": "% rig 2\n"
    + format_table("% parameter time x y", "   ")
    + "% end\n",
    "title and empty rows": "Runs of 3 May,,,\n,,,\n" + format_table().replace("\n", "\n\n"),
    "a long preamble": "".join(f"Setting {i},on\n" for i in range(60)) + format_table(),
    "a footer": format_table() + "End of data\n",
    "exponents": format_table(cell=lambda value: f"{value:+.8E}"),
    "Fortran's exponents": format_table(cell=lambda value: f"{value:.8E}".replace("E", "D")),
    "R's row names": format_table(
        '"parameter" "time" "x" "y"', " ", rows=[[f'"{i}"', *r] for i, r in enumerate(ROWS)]
    ),
    "no header": format_table(""),
    "pandas' own header": format_table("0,1,2,3"),
    "unfamiliar names": format_table("wind_m_s,time_s,heave,pitch"),
    "UTF-16": format_table("ε,time,x,y").encode("utf-16"),
    "Shift JIS": format_table("parameter,時間,電圧,温度").encode("cp932"),
    "row numbers": format_table(
        ",parameter,time,x,y", rows=[[i, *row] for i, row in enumerate(ROWS)]
    ),
    "sorted by time": format_table(rows=sorted(ROWS, key=lambda row: row[1])),
    "joined files": format_table(rows=ROWS[:40]) + format_table(rows=ROWS[40:]),
    "large time stamps": format_table(rows=[[p, f"{3.7e9 + t:.6f}", x, y] for p, t, x, y in ROWS]),
    "the parameter given once": format_table(
        rows=[[p if t == 0 else "", t, x, y] for p, t, x, y in ROWS]
    ),
    "a column of remarks": format_table(
        "parameter,time,x,y,remark", rows=[[*r, '"a\nb"' if r[1] == 1 else ""] for r in ROWS]
    ),
    "50,000 empty rows": format_table() + ",,,\n" * 50_000,
    "50,000 empty rows and a footer": format_table() + "\n" * 50_000 + "end\n",
    "padding with NUL": format_table() + "\0" * 4096,
    "quoted prose with numbers": format_table(
        "parameter,time,x,y,remark", rows=[[*row, '"24 ℃, 39 µm, 62 ㎡"'] for row in ROWS]
    ),
    "quoted prose that varies": format_table(
        "parameter,time,x,y,remark", rows=[[*r, f'"{i} ℃, 39 µm"'] for i, r in enumerate(ROWS)]
    ),
    "a second header in another order": format_table(rows=ROWS[:40])
    + format_table("parameter,time,y,x", rows=[[p, t, y, x] for p, t, x, y in ROWS[40:]]),
    "sections": "time x y\n"
    + "".join(format_single_run(e, f"# mu = {e}", separator=" ") for e in SERIES),
    "channels in rows": format_table(
        "", rows=zip(["parameter", "time", "x", "y"], *ROWS, strict=True)
    ),
}


@pytest.mark.parametrize("text", LONG_TABLES.values(), ids=LONG_TABLES)
@pytest.mark.parametrize("block", [2**22, 300])
def test_a_long_table_as_people_save_it(read, text, block, monkeypatch):
    monkeypatch.setattr(body, "_BLOCK_BYTES", (block, block // 3))
    assert_matches_series(read(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_names_survive_their_encoding(read, encoding):
    text = format_table("parameter;Zeit (µs);Länge (mm);T (°C)", ";", comma)
    reading = read(text.encode(encoding))
    assert_matches_series(reading)
    assert list(reading.roles) == ["parameter", "Zeit (µs)", "Länge (mm)", "T (°C)"]
    assert reading.labels == parc.Labels(("Länge", "T"), ("mm", "°C"), time_unit="µs")


@pytest.mark.parametrize("name", ["θ", "φ", "Δp", "é", "温度"])
def test_a_short_utf8_file_keeps_its_titles(read, name):
    reading = read(
        format_table(f"parameter,t,{name}", rows=[row[:3] for row in ROWS[:8] + ROWS[40:48]])
    )
    assert reading.variables == (name,)


def test_quoted_titles_between_spaces_lose_their_quotes(read_series):
    timeline = read_series(
        format_table('"time"  "level"', "  ", rows=[row[1:3] for row in ROWS[39::-1]])
    )
    assert timeline.labels.variables == ("level",)
    np.testing.assert_array_equal(timeline.values[:, 0], SERIES[1.5][:, 0])


COUNTS = [1500 - 17 * i + i * i % 7 for i in range(80)]  # only the first 30 are over 999


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize(("mark", "decimal", "other"), [(".", ",", "."), (",", ".", ",")])
def test_a_mark_that_may_group_thousands_is_a_question(read, separator, mark, decimal, other):
    rows = [[1 + i // 40, i % 40, f"{n:,}".replace(",", mark)] for i, n in enumerate(COUNTS)]
    text = format_table(separator.join(["parameter", "t", "count"]), separator, rows=rows)
    with pytest.raises(parc.Question, match=f"“1[{mark}]500” could be a decimal mark or a thous"):
        read(text)
    assert [n for run in read(text, decimal=decimal) for n in run.values[:, 0]] == COUNTS
    assert read(text, decimal=other)[0].values[0, 0] == 1.5


def test_another_column_settles_the_decimal_mark(read):
    rows = [
        [1 + i // 40, comma(i % 40 / 2), f"{n:,}".replace(",", ".")] for i, n in enumerate(COUNTS)
    ]
    reading = read(format_table("parameter;t;count", ";", rows=rows))
    assert [n for run in reading for n in run.values[:, 0]] == COUNTS
    with pytest.raises(parc.ParcError, match=r"row 12: “1\.500” in time"):
        read(format_table("parameter;time;x;y", ";", comma).replace(";0,5;", ";1.500;"))


def test_too_many_columns_are_counted(read):
    rows = np.arange(401 * 201).reshape(401, 201).tolist()
    with pytest.raises(parc.ParcError, match="has 201 columns, more than the limit of 200"):
        read(format_table("", rows=rows))


@pytest.mark.parametrize("mark", ["∞", "-∞", "Infinity", "inf", "OVER"])
def test_over_range_samples_are_missing(read, mark):
    rows = [[p, t, mark if t < 0.2 else x, y] for p, t, x, y in ROWS]
    reading = read(format_table(rows=rows))
    np.testing.assert_array_equal(reading[1].values, SERIES[2.5][4:])
    assert "over-range samples in x were taken as missing" in reading.cautions[0]


SERIAL_ROWS = {
    "timestamp and arrow": "10:00:00.030 -> {},{},{}",
    "labels": "time:{},x:{},y:{}",
    "labels and units": "time = {} s  x = {} mV  y = {} °C",
    "timestamp and labels": "10:00:00.030 -> time:{}\tx:{}\ty:{}",
    "NUL before each row": "\0{}\t{:.4f}\t{:.4f}" + " " * 99,
}


@pytest.mark.parametrize("row_format", SERIAL_ROWS.values(), ids=SERIAL_ROWS)
def test_a_serial_log(read, row_format):
    def format_log(eps):
        rows = [row_format.format(*row[1:]) for row in ROWS if row[0] == eps]
        return "\r\n".join(["Sensor ready", *rows])

    reading = read({f"U_{eps}.txt": format_log(eps) for eps in SERIES})
    assert_matches_series(reading)
    if "x" in row_format:
        assert reading.variables == (("x (mV)", "y (°C)") if "mV" in row_format else ("x", "y"))


def test_a_serial_log_reports_the_rows_that_it_skips(read_series):
    lines = [f"t:{t},x:{x}" for _, t, x, _ in ROWS[:40]]
    lines[20] = "t:1.0,"
    timeline = read_series("\n".join(lines))
    assert np.flatnonzero(np.isnan(timeline.values)).tolist() == [20]
    assert "skipped the text in row 21" in " ".join(timeline.notes)


@pytest.mark.parametrize(
    ("header", "variables", "time_unit"),
    [
        ("time,speed,level\nmin,rpm,dB", ("speed (rpm)", "level (dB)"), "min"),
        ("time,T,rate\n,degC,1/s", ("T (degC)", "rate (1/s)"), ""),
        ("time,a,b\ns,furlongs,widgets", ("a (furlongs)", "b (widgets)"), "s"),
        ("Time,A,B\n(ms),(mV),[V]\n", ("A (mV)", "B (V)"), "ms"),
        ("x-axis,1,2\nsecond,Volt,Volt", ("1 (Volt)", "2 (Volt)"), "s"),
        ('"time\n(s)","lift\n(N)","drag\nforce"', ("lift (N)", "drag force"), "s"),
        ("Rig,left,right\nt,V,A", ("V", "A"), ""),
        (",Sensor,Sensor\ntime,x,y", ("x", "y"), ""),
        ("time,x,y\nTS,mm,mm\n,Avg,Smp", ("x (mm)", "y (mm)"), ""),
        ("'t','x','y'\n's','mV','mV'", ("x (mV)", "y (mV)"), "s"),
        ("T,Vf,Im\ns,V vs. Ref.,A", ("Vf (V vs. Ref.)", "Im (A)"), "s"),
        ("Title=,t,x,y", ("x", "y"), ""),
        ("time/s,Ewe/V,V(out)", ("Ewe (V)", "V(out)"), "s"),
        ("# time [h]  x pos [m]  y [m]", ("x pos (m)", "y (m)"), "h"),
    ],
    ids=repr,
)
def test_names_and_units(read, header, variables, time_unit):
    reading = read({f"mu_{eps}.csv": format_single_run(eps, header) for eps in SERIES})
    assert_matches_series(reading)
    assert (reading.variables, reading.labels.time_unit) == (variables, time_unit)


@pytest.mark.parametrize(
    ("above", "dt", "unit"),
    [
        ("Sample rate: 2 kHz", 5e-4, "s"),
        ("Sample Interval,5e-2,s", 0.05, "s"),
        ("# dt = 4 ms, gain = 2", 0.004, "s"),
        ("Sampling Frequency (Hz),250", 0.004, "s"),
        ("SampleRate,1 MSa/s", 1e-6, "s"),
        ("Time interval :,2.00000uS", 2e-6, "s"),
        ("2 msec/sample", 0.002, "s"),
        ("Delta_X,0.002,0.002", 0.002, ""),
    ],
)
def test_a_step_that_the_header_states(read, above, dt, unit):
    reading = read(
        {f"mu_{e}.csv": f"{above}\n" + format_table("x,y", rows=SERIES[e]) for e in SERIES}
    )
    assert_matches_series(reading, dt)
    assert reading.labels.time_unit == unit


def test_a_step_beside_the_header_times_a_column_that_only_counts(read):
    def scope(eps):
        header = "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-7.5e-04,5.0e-06"
        return format_table(header, rows=[[i, *row, ""] for i, row in enumerate(SERIES[eps])])

    reading = read({f"gain_{eps}.csv": scope(eps) for eps in SERIES})
    assert_matches_series(reading, 5e-6)
    assert reading.labels.variables == ("CH1", "CH2")


def test_sections_with_prefixed_values(read):
    steps = {"900": 1.5, "1.1K": 2.5}
    text = "time\tV(a)\tV(b)\n" + "".join(
        format_single_run(eps, f"Step Information: Rf={value}  (Run: {i + 1}/2)", separator="\t")
        for i, (value, eps) in enumerate(steps.items())
    )
    reading = read(text)
    assert ([each.parameter for each in reading], reading.labels.parameter) == ([900, 1100], "Rf")
    np.testing.assert_array_equal(reading[1].values, SERIES[2.5])


def test_a_clock_for_each_channel_is_no_variable(read):
    def labview(eps):
        rows = [[t, x, t, y] for t, (x, y) in zip(TIMES.round(2), SERIES[eps], strict=True)]
        return format_table(
            "Channels\t2\t\t\nX_Value\tLift\tX_Value\tDrag\tComment", "\t", rows=rows
        )

    assert_matches_series(read({f"flow_{eps}.lvm": labview(eps) for eps in SERIES}))


def with_cell(row, column, cell):
    rows = [list(each) for each in ROWS]
    rows[row][column] = cell
    return format_table(rows=rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell(0, 0, ""), "row 2: parameter is empty"),
        (with_cell(0, 0, "about 1"), "row 2: “about 1” in parameter"),
        (with_cell(1, 2, "n.d."), "row 3: “n.d.” in x"),
        (with_cell(79, 3, "oops"), "row 81: “oops” in y"),
        (with_cell(5, 3, "1,5"), "row 7: there are 5 cells"),
        (with_cell(5, 3, "1\0 5"), "row 7: “1"),
        (with_cell(10, 1, 0.45), "row 12: the time moves by 0 "),
        (with_cell(10, 1, 0.6), "row 13: the time moves by -0.05"),
        (
            format_table(rows=ROWS[:70]) + format_table("parameter,time,y,x", rows=ROWS[70:]),
            "row 72: “param",
        ),
        (
            format_table("parameter time x y", " ").replace(" 0.5 ", " ", 1),
            "row 12: there are 3 cells",
        ),
        (format_table("parameter;time;x;y", ";", comma).replace(";0,5;", ";0.5;"), "row 12: “0.5”"),
        (format_table(rows=[[*row[:3], 4] for row in ROWS]), "row 2: y is constant"),
        (format_table(rows=ROWS[:40]), "row 2: every row has the single parameter value 1.5"),
        ("\n".join(f"{i % 3},{i * 7 % 10}" for i in range(30)), "decimal='.' or decimal=','"),
        (format_table("t;x", ";", rows=[[i, f"{i + 1},250"] for i in range(30)]), "thousands"),
        ("", "no table of numbers"),
        (bytes(range(256)) * 9, "binary format"),
    ],
    ids=range(17),
)
def test_a_fault_names_the_file_and_the_row(read, text, message):
    with pytest.raises(parc.ParcError, match=f"runs.csv.*{message}"):
        read(text)


def test_one_odd_line_is_the_only_part_that_is_gone_through_by_hand(read, monkeypatch):
    sizes, slowly = [], body._parse_line_by_line
    monkeypatch.setattr(body, "_line_by_line", lambda *a: sizes.append(len(a[1])) or slowly(*a))
    rows = "".join(f"{i // 50_000},{i},{np.sin(i):.5f}\n" for i in range(100_000))
    with pytest.raises(parc.ParcError, match="row 100002: “oops” in x"):
        read(f"parameter,time,x\n{rows}1,100000,oops\n")
    assert sum(sizes) < 70_000


def test_an_oversized_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(parc.ParcError, match="larger than the limit"):
        read(format_table())


@settings(max_examples=300)
@given(st.integers(0, len(format_table()) - 1), st.text(',;\t\n"#.-e x', max_size=3))
@pytest.mark.filterwarnings("ignore::parc_dash.ReadingWarning")
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, place, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(format_table()[:place] + junk + format_table()[place + 1 :])
    try:
        reading = parc.read(path)
    except parc.ParcError as error:
        assert "damaged.csv" in str(error)  # noqa: PT017
        assert "cannot be read" not in str(error)  # noqa: PT017
    else:
        assert sum(map(len, reading)) >= (73 if reading.cautions else 79)
        assert [each.dt for each in reading] == pytest.approx([0.05] * len(reading), rel=1e-2)
