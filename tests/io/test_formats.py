import pickle
import zipfile
import zlib
from datetime import datetime, timedelta
from io import BytesIO

import numpy as np
import openpyxl
import pytest
import xlwt
from scipy import io
from scipy.io import wavfile

import parc_dash as parc
from parc_dash.io.readers import matlab
from tests.io.samples import ROWS, SERIES, TIMES, assert_matches_series, compute_wave, format_table


def workbook(*sheets):
    def write(path):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows, *state in sheets:
            sheet = book.create_sheet(title)
            sheet.sheet_state = state[0] if state else "visible"
            for row in rows:
                sheet.append(row)
        book.save(path)

    return write


def with_time(values):
    return np.column_stack([TIMES, values])


def cells(*items):
    return np.array([*items, None], object)[:-1]


def octave(path, values):
    rows = "\n".join(" " + " ".join(map(str, row)) for row in values.tolist())
    path.write_text(
        "# Created by Octave 8.4.0\n# name: t\n# type: double_range\n# base, limit, increment\n"
        "0 1.9500000000000002 0.05\n\n\n# name: who\n# type: string\n# elements: 1\n# length: 3\n"
        f"rig\n\n\n# name: x\n# type: matrix\n# rows: 40\n# columns: 2\n{rows}\n\n\n"
        "# name: gain\n# type: scalar\n3\n\n\n"
    )


STAMPS = np.datetime64("2024-05-03") + np.arange(40) * np.timedelta64(50, "ms")
WRITERS = {
    "plain.txt": lambda path, v: np.savetxt(path, with_time(v)),
    "transposed.npy": lambda path, v: np.save(path, with_time(v).T),
    "fields.npy": lambda path, v: np.save(path, np.rec.fromarrays([STAMPS, *v.T], names="a,x,y")),
    "plain.npz": lambda path, v: np.savez(path, time=TIMES, values=v),
    "dates.npz": lambda path, v: np.savez(path, when=STAMPS, values=v),
    "metadata.npz": lambda path, v: np.savez(path, values=v, fs=20, about={"rig": 1}),
    "workspace.mat": lambda path, v: io.savemat(
        path, {"data": v.T, "time": TIMES, "gain": 3, "rig": {"id": 1}, "fft": np.ones(512)}
    ),
    "step.mat": lambda path, v: io.savemat(path, {"x": v, "dt": 0.05}, do_compression=True),
    "rate.mat": lambda path, v: io.savemat(path, {"x": v, "Fs": 20.0}, format="4"),
    "struct.mat": lambda path, v: io.savemat(
        path, {"rec": {"t": TIMES, "x": v[:, 0], "y": v[:, 1]}}
    ),
    "cell.mat": lambda path, v: io.savemat(path, {"runs": cells(TIMES, v.T)}),
    "vectors.mat": lambda path, v: io.savemat(path, {"runs": cells(TIMES, *v.T)}),
    "ascii.mat": lambda path, v: np.savetxt(path, with_time(v), "%16.7e", ""),
    "octave.mat": octave,
    "title.xlsx": lambda path, v: workbook(
        ("Data", [["A title"], [], ["time", "x", "y"], *with_time(v).tolist()])
    )(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_one_file_per_value(read, name):
    files = {
        f"v{str(eps).replace('.', '_')}_{name}": lambda path, v=values: WRITERS[name](path, v)
        for eps, values in SERIES.items()
    }
    assert_matches_series(reading := read(files))
    assert ("transposed" in " ".join(reading.notes)) == (
        name in ("transposed.npy", "workspace.mat", "cell.mat")
    )
    assert [each.parameter for each in read(files, [7, -8])] == [7, -8]


def test_a_list_of_like_arrays_is_runs_and_not_channels(read):
    contents = {"runs": cells(*SERIES.values()), "t": TIMES, "eps": list(SERIES)}
    assert_matches_series(read({"all.mat": lambda path: io.savemat(path, contents)}))
    structs = {"runs": cells(*({"mu": eps, "t": TIMES, "x": v} for eps, v in SERIES.items()))}
    assert_matches_series(
        read({"all.mat": lambda path: io.savemat(path, structs)}, parameter_from="mu")
    )


@pytest.mark.parametrize(
    ("kind", "scale", "zero"), [("i2", 2**15, 0), ("u1", 128, 128), ("f4", 1, 0)]
)
def test_sound(read, kind, scale, zero):
    def signal(eps):
        return 0.9 * np.column_stack(
            [compute_wave(np.arange(300), eps), compute_wave(np.arange(300), 2 * eps)]
        )

    def write(eps):
        return lambda path: wavfile.write(path, 8000, (signal(eps) * scale + zero).astype(kind))

    reading = read({f"phi_{eps}.wav": write(eps) for eps in SERIES})
    assert (reading[1].dt, reading.labels.time_unit) == (1 / 8000, "s")
    np.testing.assert_allclose(reading[1].values, signal(2.5), atol=max(1e-6, 1 / scale % 1))


HEADER = ["parameter", "time", "x", "y"]


@pytest.mark.parametrize("start", [timedelta(0), datetime(2024, 5, 3)], ids=str)
def test_a_spreadsheet_s_durations_and_dates(read, start):
    rows = [[p, start + timedelta(hours=8 * round(t / 0.05)), x, y] for p, t, x, y in ROWS]
    assert_matches_series(read({"runs.xlsx": workbook(("Data", [HEADER, *rows]))}), 28_800)


def test_sheets_that_are_hidden_or_hold_remarks_are_no_recordings(read):
    runs = [(f"mu {e}", [["time", "x", "y"], *with_time(v).tolist()]) for e, v in SERIES.items()]
    remarks = ("Notes", [[f"Setting {letter}", 2.5] for letter in "abcdefgh"])
    reading = read({"rig.xlsx": workbook(remarks, *runs, ("mu 9", runs[0][1], "hidden"))})
    assert_matches_series(reading)
    assert "Notes and mu 9 (hidden)" in " ".join(reading.notes)


def test_error_cells_are_holes_and_shift_nothing(read):
    def sheet(eps):
        rows = [["#N/A" if i == 50 else compute_wave(i, eps)] for i in range(200)]
        return workbook(("Data", [["x"], *rows]))

    reading = read({f"mu_{eps}.xlsx": sheet(eps) for eps in SERIES})
    np.testing.assert_allclose(
        reading[0].values[:, 0], compute_wave(np.arange(200), 1.5), atol=1e-3
    )
    assert "row 52" in reading.cautions[0]


@pytest.mark.parametrize("is_set", [True, False])
def test_an_array_named_mask_deletes_no_samples(read, is_set):
    def write(eps):
        mask = (SERIES[eps] > 0) == is_set
        return lambda path: np.savez(path, t=TIMES, data=SERIES[eps], mask=mask)

    assert_matches_series(reading := read({f"mu_{eps}.npz": write(eps) for eps in SERIES}))
    assert "mask holds only true and false" in reading.notes[0]


def test_a_footer_far_below_the_table_is_skipped(read):
    assert_matches_series(
        read({"runs.xlsx": workbook(("Data", [HEADER, *ROWS, *[[]] * 39_918, ["end"]]))})
    )


def write_ods(path, footer=""):
    def format_cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'  # noqa: E501
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = (
        f"<table:table-row>{''.join(map(format_cell, r))}</table:table-row>"
        for r in [HEADER, *ROWS]
    )
    padding = '<table:table-cell table:number-columns-repeated="99"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content><table:table table:name="Data">{"".join(rows)}'
            f'<table:table-row table:number-rows-repeated="1048000">{padding}</table:table-row>'
            f"<table:table-row>{padding}{footer and format_cell(footer)}</table:table-row>"
            "</table:table></office:document-content>",
        )


def write_xls(path, footer=""):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for (row, column), value in np.ndenumerate(np.array([HEADER, *ROWS], object)):
        sheet.write(row, column, value)
    if footer:
        sheet.write(65_535, 255, footer)
    book.save(path)


@pytest.mark.parametrize(
    ("name", "write", "cell"), [("a.ods", write_ods, "CV1048082"), ("a.xls", write_xls, "IV65536")]
)
def test_a_stray_cell_in_ods_or_xls_is_refused_unopened(read, name, write, cell, monkeypatch):
    assert_matches_series(read({name: write}))
    monkeypatch.setattr(sheets, "CalamineWorkbook", None)
    with pytest.raises(parc.ParcError, match=f"reaches out to {cell}, but is nearly empty"):
        read({name: lambda path: write(path, "x")})


def test_text_under_a_spreadsheet_suffix_is_read(read):
    assert_matches_series(read({"runs.xls": format_table("parameter\ttime\tx\ty", "\t")}))


def encode_wav(samples):
    wavfile.write(buffer := BytesIO(), 20, samples.astype("f4"))
    return buffer.getvalue()


@pytest.mark.parametrize("size", [b"\0\0\0\0", b"\xff\xff\xff\xff"])
def test_a_wav_header_without_sizes_is_completed(read, size):
    def clear_sizes(wav):
        offset = wav.index(b"data") + 4
        return wav[:4] + size + wav[8:offset] + size + wav[offset + 4 :] + b"\1"

    reading = read({f"U_{e}.wav": clear_sizes(encode_wav(v)) for e, v in SERIES.items()})
    np.testing.assert_array_equal(reading[1].values, SERIES[2.5].astype("f4"))
    assert "header gives no length" in reading.cautions[0]


def encode_zip(name, contents):
    with zipfile.ZipFile(buffer := BytesIO(), "w") as archive:
        archive.writestr(name, contents)
    return buffer.getvalue()


NOISE = np.random.default_rng(0).bytes(4000)
BAD_FILES = {
    "empty.wav": (encode_wav(np.empty(0)), "holds no samples"),
    "zeros.wav": (b"RIFF\0\0\0\0WAVEfmt " + bytes(400), "format or data chunk is missing"),
    "noise.npz": (NOISE, r"is damaged, or is another binary format than \.npz"),
    "truncated.npz": (encode_zip("x.npy", NOISE)[:2000], "is damaged"),
    "member.npz": (encode_zip("x.npy", NOISE), "header of an array is damaged"),
    "header.npy": (b"\x93NUMPY\1\0\xff\x7f" + b" " * 40_000, "header of an array is damaged"),
    "pickle.npy": (pickle.dumps(list(range(500))), "is damaged"),
    "plot.png": (b"\x89PNG\r\n\x1a\n" + NOISE, r"binary format .*\(image/png\)"),
    "samples.dat": (SERIES[1.5].tobytes(), "binary format that is not supported"),
    "runs.zip": (encode_zip("runs.csv", format_table()), r"binary format .*\(application/zip\)"),
    "noise.tdms": (b"TDSm\x0e\0\0\0" + NOISE, "damaged|no array of numbers"),
    "noise.h5": (b"\x89HDF\r\n\x1a\n" + NOISE, "damaged"),
    "noise.nc": (b"CDF\1" + NOISE, "damaged"),
    "noise.parquet": (b"PAR1\x15" + NOISE, "damaged"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_binary_file_is_refused_with_its_cause(read, name):
    contents, cause = BAD_FILES[name]
    with pytest.raises(parc.ParcError, match=f"{name}.*({cause})") as caught:
        read({name: contents})
    assert "pickle" not in str(caught.value).removeprefix(name)


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576"])
def test_a_stray_cell_is_refused_before_the_sheet_is_opened(read, cell, monkeypatch):
    def write(path):
        workbook(("Data", [HEADER, *ROWS]))(path)
        book = openpyxl.load_workbook(path)
        book.active[cell] = "x"
        book.save(path)

    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with pytest.raises(parc.ParcError, match=f"reaches out to {cell}"):
        read({"runs.xlsx": write})


def test_a_compressed_workspace_is_refused_before_it_is_unpacked(read, monkeypatch):
    packed = zlib.compress(bytes(2_000_000))
    header = b"MATLAB 5.0".ljust(124, b" ") + b"\x00\x01IM"
    monkeypatch.setattr(matlab, "MAX_BYTES", 2**20)
    with pytest.raises(parc.ParcError, match="unpacks to more than the limit of 1 MB"):
        read(
            {
                "v1.mat": header
                + (15).to_bytes(4, "little")
                + len(packed).to_bytes(4, "little")
                + packed
            }
        )


def test_nothing_is_unpickled(read):
    with pytest.raises(parc.ParcError, match=r"v1\.npy holds Python objects"):
        read({"v1.npy": lambda path: np.save(path, np.array([{}, {}]), allow_pickle=True)})
