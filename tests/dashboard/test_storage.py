import errno
import html
import io
import os
import re
import tempfile
import time
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import parse_qsl

import numpy as np
import pytest

import parc_dash as parc
from parc_dash.dashboard import routes
from parc_dash.dashboard.pages import user_input as page
from parc_dash.dashboard.server import cache, jobs, maintenance, storage
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.server.storage import StoredItem
from parc_dash.dashboard.state import parse_state
from parc_dash.dashboard.tasks import user_data
from testbed.browser_harness import Server

VISITOR = "ab" * 16
RUN_OPTIONS = {"switches": {"forecast": True}}
RECORDINGS = parc.simulate("logistic", [2.7, 2.8, 2.9], 20, runs=30, kick=0.1)
CSV_TEXT = "gain (dB),run,time (ms),height (cm)\n" + "".join(
    f"{recording.parameter},{run},{step},{x!r}\n"
    for run, recording in enumerate(RECORDINGS)
    for step, x in enumerate(recording.values[:, 0].tolist())
)
PANELS = ["understood", "preview", "answer", "learned", "backtest", "classical"]


@pytest.fixture
def client(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "get_visitor_id", lambda: VISITOR)
    return serve(data_dir=tmp_path / "data", cache_dir=tmp_path / "cache").test_client()


@pytest.fixture(scope="module")
def forecast_result(tmp_path_factory):
    path = tmp_path_factory.mktemp("forecast") / "runs.csv"
    path.write_text(CSV_TEXT)
    return parc.forecast(parc.read(path), (2.5, 3.1))


@pytest.fixture(autouse=True)
def stub_forecast(forecast_result, monkeypatch):
    monkeypatch.setattr(user_data.api, "forecast", lambda *_, **__: forecast_result)


def upload_files(client, **texts):
    files = [
        (io.BytesIO(text.encode()), name) for name, text in (texts or {"a.csv": CSV_TEXT}).items()
    ]
    return client.post("/uploads", data={"files": files}).json["upload"]


def get_result_item(name):
    return user_data.get_result_item(parse_state({"upload": name}, VISITOR))


def render_listing():
    return page._render_stored_items(parse_state({}, VISITOR))


def change_setting(monkeypatch, name, value):
    monkeypatch.setenv(name, str(value))
    get_config.cache_clear()


def get_listed_queries():
    """Return the query of each link under "Your files", newest first."""
    addresses = re.findall(r'href="[^"?]*\?([^"]*)"', render_listing())
    return [dict(parse_qsl(html.unescape(address))) for address in addresses]


def find_copies(directory):
    """Return the files that hold one of the samples, as text, as a number or in a model."""
    sample = RECORDINGS[0].values[3, 0]
    patterns = (repr(float(sample)).encode(), sample.tobytes(), b"values.npy", b"bdata")
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return [path for path in paths if any(pattern in path.read_bytes() for pattern in patterns)]


def test_names_and_units_reach_every_sentence_plot_and_file(
    client, draw, forecast_result, tmp_path
):
    assert "flip at gain = " in str(forecast_result)
    name = upload_files(client)
    contents = draw(PANELS, VISITOR, RUN_OPTIONS, upload=name)
    assert (
        "near gain = 3" in contents["answer"]["text"] or "gain = 2.99" in contents["answer"]["text"]
    )
    assert contents["answer"]["rows"][1][3] == "0.5 kHz"
    contents |= draw(
        ["series", "spectrum", "modulus", "verdict"], VISITOR, data=get_result_item(name).name
    )
    for panel, x, y in (
        ("preview", "time (ms)", "height (cm)"),
        ("learned", "gain (dB)", "height (cm)"),
        ("backtest", "time (ms), gain = 2.7 dB", "height (cm)"),
        ("series", "time (ms)", "height (cm)"),
        ("spectrum", "frequency (kHz)", "amplitude (cm)"),
        ("modulus", "gain (dB)", "|μ|"),
    ):
        layout = contents[panel]["figure"]["layout"]
        assert x in layout["xaxis"]["title"]["text"]
        assert y in layout["yaxis"]["title"]["text"]
    assert contents["verdict"]["text"].startswith("At gain = 2.7 dB")
    assert "height (cm)" in client.get(f"/results/{get_result_item(name).name}/report.html").text
    model = parc.load(get_result_item(name).get_verified_path(storage.MODEL_FILE))
    assert model.labels == parc.Labels(("height",), ("cm",), "gain", "dB", "ms")


def test_saving_a_forecast_says_to_pass_its_model(forecast_result, tmp_path):
    with pytest.raises(parc.ParcError, match=r"of type Forecast\. Pass `result\.model`"):
        parc.save(forecast_result, tmp_path / "model.npz")
    with pytest.raises(parc.ParcError, match="None if no model was fitted"):
        parc.save(None, tmp_path / "model.npz")
    assert not (tmp_path / "model.npz").exists()


def test_the_model_holds_every_recording(forecast_result, tmp_path):
    parc.save(forecast_result.model, tmp_path / "model.npz")
    recordings = parc.load(tmp_path / "model.npz").recordings
    for recording, expected in zip(recordings, RECORDINGS, strict=True):
        assert recording.parameter == expected.parameter
        np.testing.assert_array_equal(recording.values, expected.values)


@pytest.mark.parametrize("trigger", ["request", "expiry"])
def test_no_copy_outlives_an_upload_files(client, draw, tmp_path, monkeypatch, trigger):
    change_setting(monkeypatch, "PARC_KEEP_DAYS", 7)
    name = upload_files(client)
    draw(PANELS, VISITOR, RUN_OPTIONS, upload=name)
    draw(["series", "verdict", "lyapunov"], VISITOR, data=get_result_item(name).name, m=50)
    paths = find_copies(tmp_path)
    assert {path.relative_to(tmp_path).parts[0] for path in paths} == {"data", "cache"}
    if trigger == "request":
        deleted = client.post(f"/uploads/{name}/delete").json["deleted"]
        assert deleted == [get_result_item(name).name, name]
    else:
        for directory in tmp_path.glob("data/visitors/*/*"):
            os.utime(directory, (0, 0))
        maintenance.purge_expired()
    assert find_copies(tmp_path) == []
    result_name = get_result_item(name).name
    assert not [key for key in cache._memory_cache if name in key or result_name in key]


@pytest.mark.parametrize("corrupt", [Path.unlink, lambda path: path.write_bytes(b"")], ids=[0, 1])
def test_delete_needs_no_cache_index(client, draw, tmp_path, corrupt):
    name = upload_files(client)
    draw(["preview"], VISITOR, upload=name)
    assert len(find_copies(tmp_path / "cache")) == 1
    corrupt(tmp_path / "cache/parc-cache/entries/cache.db")
    assert client.post(f"/uploads/{name}/delete").json == {"deleted": [name]}
    assert find_copies(tmp_path) == []


def test_by_default_nothing_expires(client, draw, tmp_path):
    name = upload_files(client)
    draw(PANELS, VISITOR, RUN_OPTIONS, upload=name)
    client.post(f"/uploads/{name}/share", json={"query": {}})
    for directory in tmp_path.glob("data/visitors/*/*"):
        os.utime(directory, (0, 0))
    maintenance.purge_expired()
    listing = render_listing()
    assert listing.count(">Delete<") == 3
    assert "until you delete them" in listing
    assert "kept until" not in listing


def test_a_link_expires_with_its_upload_which_no_correction_renews(client, monkeypatch, tmp_path):
    change_setting(monkeypatch, "PARC_KEEP_DAYS", 7)
    name, day = upload_files(client), 24 * 3600
    (directory,) = tmp_path.glob("data/visitors/*/*")
    creation_time = int(time.time()) - 6 * day
    os.utime(directory, (creation_time, creation_time))
    client.post(f"/uploads/{name}/corrections", json={"query": {"dt": "2"}})
    client.post(f"/uploads/{name}/share", json={"query": {}})
    expiry = datetime.fromtimestamp(creation_time + 7 * day, UTC)
    assert render_listing().count(f"kept until {expiry:%Y-%m-%d %H:%M}") == 2
    os.utime(directory, (creation_time - day, creation_time - day))
    maintenance.purge_expired()
    assert list(directory.parent.iterdir()) == []


def test_delete_removes_the_links_to_a_result(client, draw):
    name = upload_files(client)
    draw(PANELS, VISITOR, RUN_OPTIONS, upload=name)
    client.post(f"/uploads/{get_result_item(name).name}/share", json={"query": {}})
    assert len(client.post(f"/uploads/{name}/delete").json["deleted"]) == 3


def test_the_list_and_its_share_button_use_the_stored_corrections(client, draw, tmp_path):
    name, corrections = upload_files(client), {"role2": "ignored", "dt": "0,5", "high": "3.1"}
    query = {"upload": name, "theme": "dark", **corrections}
    assert client.post(f"/uploads/{name}/corrections", json={"query": query}).json == {}
    client.post(f"/uploads/{name}/share", json={"query": {}})
    link, reopened = get_listed_queries()
    assert reopened == {"upload": name, **corrections}
    rows = draw(["understood"], "cd" * 16, **link)["understood"]["rows"]
    assert rows[1] == ["2.7", "30", "600", "0.5"]

    (path,) = tmp_path.glob("data/visitors/*/*/corrections.json")
    path.write_text(path.read_text().replace("0,5", "0,6"))
    assert "corrections are damaged" in render_listing()
    reply = client.post(f"/uploads/{name}/share", json={"query": {}})
    assert "corrections are damaged" in reply.json["error"]


def test_a_student_cannot_change_the_corrections_of_a_shared_upload_files(client, monkeypatch):
    name = upload_files(client)
    client.post(f"/uploads/{name}/share", json={"query": {}})
    link = get_listed_queries()[0]
    monkeypatch.setattr(routes, "get_visitor_id", lambda: "cd" * 16)
    for target in (name, link["upload"]):
        reply = client.post(f"/uploads/{target}/corrections", json={"query": {"dt": "2"}})
        assert "another browser" in reply.json["error"]
    assert StoredItem(VISITOR, name).read_corrections() == {}


def test_a_full_quota_rejects_the_upload_and_deletes_nothing(client, monkeypatch):
    change_setting(monkeypatch, "PARC_STORAGE_MB", 10)
    name = upload_files(client, **{"a.csv": "1" * 600_000})
    reply = client.post("/uploads", data={"files": (io.BytesIO(bytes(600_000)), "b.csv")})
    assert "no room for this in your quota of 1 MB" in reply.json["error"]
    assert [item.name for item in storage.list_items(VISITOR)] == [name]


def test_an_upload_needs_no_temporary_directory_and_reports_a_full_disk(client, monkeypatch):
    def post_large_file():
        body = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.csv"\r\n\r\n'
        body += bytes(10**6) + b"\r\n--b--\r\n"
        return client.post("/uploads", data=body, content_type="multipart/form-data; boundary=b")

    monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    item = StoredItem(VISITOR, post_large_file().json["upload"])
    assert item.get_verified_path("0").read_bytes() == bytes(10**6)
    disk_full = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(tempfile, "TemporaryFile", Mock(side_effect=disk_full))
    reply = post_large_file()
    assert reply.status_code == 507
    assert "data directory: No space left on device" in reply.json["error"]


def test_deleting_an_upload_cancels_its_running_forecast(
    client, draw, forecast_result, tmp_path, monkeypatch
):
    name, other = upload_files(client), upload_files(client, **{"b.csv": "other"})
    key = cache.make_key("other job", StoredItem(VISITOR, other))
    spec = jobs.JobSpec("forecast", (), {}, VISITOR)
    job = jobs.Job(spec, jobs.QueueClass.MANUAL, {VISITOR}, attempt_id="running")
    jobs.update_queue({key: job}, {})

    def delete_meanwhile(*_, **__):
        client.post(f"/uploads/{name}/delete")
        with jobs.edit_queue() as queue:
            assert list(queue) == [key]
        return forecast_result

    monkeypatch.setattr(user_data.api, "forecast", delete_meanwhile)

    draw(PANELS, VISITOR, RUN_OPTIONS, upload=name)
    assert [item.name for item in storage.list_items(VISITOR)] == [other]
    assert find_copies(tmp_path) == []


def test_deleting_an_upload_removes_the_draft_of_its_result(client, tmp_path):
    source = StoredItem(VISITOR, upload_files(client))

    def write_result():
        with get_result_item(source.name).create({}, parent=source) as draft:
            (draft / "part").write_text(CSV_TEXT)
            maintenance.delete_item(source)
            assert find_copies(tmp_path) == []

    with pytest.raises(storage.ItemNotFoundError):
        write_result()
    assert storage.list_items(VISITOR) == []


def test_expired_items_and_drafts_are_removed_without_a_request(tmp_path):
    visitor_directory = tmp_path / "data" / "visitors" / VISITOR
    for name in ("cd" * 8, "draft-" + "ef" * 8):
        (visitor_directory / name).mkdir(parents=True)
        (visitor_directory / name / "0").write_text(CSV_TEXT)
    with Server(tmp_path, keep_days=8 / 86_400, workers=1):
        deadline = time.monotonic() + 120
        while list(visitor_directory.iterdir()) and time.monotonic() < deadline:
            time.sleep(0.2)
    assert list(visitor_directory.iterdir()) == []


def test_all_files_are_synced_before_an_item_appears(client, monkeypatch):
    synced = []
    monkeypatch.setattr(
        storage, "sync_to_disk", lambda path: synced.append((path, storage.list_items(VISITOR)))
    )
    upload_files(client)
    assert {path.name for path, items in synced if not items and path.suffix} == {"contents.json"}
    assert "0" in {path.name for path, items in synced if not items}
    assert VISITOR in {path.name for path, items in synced if items}


@pytest.mark.parametrize(
    ("file_name", "corrupt"),
    [
        ("contents.json", lambda data: b""),
        ("contents.json", lambda data: data.replace(b"a.csv", b"b.csv")),
        ("0", lambda data: data[: data.rindex(b"\n", 0, -500) + 1]),
        ("0", lambda data: data.replace(b"2.9,", b"2.6,")),
    ],
    ids=range(4),
)
def test_corruption_is_detected_and_affects_only_its_item(client, draw, file_name, corrupt):
    name, other = upload_files(client), upload_files(client)
    path = StoredItem(VISITOR, name).get_verified_path(file_name)
    path.write_bytes(corrupt(path.read_bytes()))
    texts = [panel["text"] for panel in draw(PANELS, VISITOR, upload=name).values() if panel]
    assert ["damaged" in text for text in texts] == [True] + [False] * 5
    assert draw(PANELS, VISITOR, upload=other)["understood"]["rows"][1][:2] == ["2.7", "30"]
    assert render_listing().count(">Delete<") == 2
    assert client.post(f"/uploads/{name}/delete").json == {"deleted": [name]}


@pytest.mark.parametrize("file_name", ["contents.json", "findings.json", "model.npz"])
def test_a_corrupt_result_is_recomputed(client, draw, file_name):
    name = upload_files(client)
    before = draw(PANELS, VISITOR, RUN_OPTIONS, upload=name)["answer"]
    get_result_item(name).get_verified_path(file_name).write_bytes(b"")
    assert draw(PANELS, VISITOR, RUN_OPTIONS, upload=name)["answer"] == before
    assert (
        len(parc.load(get_result_item(name).get_verified_path(storage.MODEL_FILE)).recordings) == 90
    )


def test_a_quota_error_is_not_cached(client, draw, monkeypatch):
    name = upload_files(client)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "_measure_size", lambda _: 10**15)
        assert "no room" in draw(PANELS, VISITOR, RUN_OPTIONS, upload=name)["answer"]["text"]
    retry_options = RUN_OPTIONS | {"retry": ["forecast"]}
    assert "flip" in draw(PANELS, VISITOR, retry_options, upload=name)["answer"]["text"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"dt": "fast"}, "The time step must be a number, not “fast”."),
        ({"parameters": "1.2, 1.35"}, "but 2 parameter values"),
        ({"low": "a"}, "The start of the range must be a number, not “a”."),
        ({"hold_out": "2,2"}, "“2,2” could be one number or two."),
        ({"high": "3,100"}, "“3,100” could mean 3100 or 3.1."),
        ({"parameters": "1,500;"}, "The value for a.csv is ambiguous"),
        ({"decimal": "x"}, "decimal must be"),
    ],
    ids=str,
)
def test_an_error_appears_once(client, draw, query, message):
    assert str(draw(PANELS, VISITOR, upload=upload_files(client), **query)).count(message) == 1


def test_two_parameter_values_are_rejected_before_the_run(client, draw):
    name = upload_files(client, **{"a.csv": CSV_TEXT[: CSV_TEXT.index("\n2.9,")]})
    assert "With two values of gain" in draw(PANELS, VISITOR, upload=name)["understood"]["text"]


def test_a_data_directory_in_the_first_format_opens(client, draw, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("data-directory-1.zip")) as archive:
        archive.extractall(tmp_path / "data")
    query = {"upload": "cd" * 8, "low": "2.6", "high": "3.1"}
    result = user_data.get_result_item(parse_state(query, VISITOR))
    contents = draw(PANELS, VISITOR, **query)
    assert contents["understood"]["rows"][1] == ["2.7", "10", "200", "1"]
    assert "a flip near" in contents["answer"]["text"]
    assert "flip" in client.get(f"/results/{result.name}/report.html").text
    assert "the flip at" in draw(["verdict"], VISITOR, data=result.name)["verdict"]["text"]
    assert len(client.post(f"/uploads/{query['upload']}/delete").json["deleted"]) == 2


def test_the_cache_of_another_code_version_is_cleared(client, tmp_path):
    cache.set_value("old", RECORDINGS)
    cache.write_mutable("version", "another")
    cache.clear_if_stale()
    assert find_copies(tmp_path) == []


def test_a_path_may_run_along_the_second_parameter_alone(
    client, draw, forecast_result, monkeypatch
):
    paths = []
    monkeypatch.setattr(
        user_data.api, "forecast", lambda _, path, **__: paths.append(path) or forecast_result
    )
    rows = (f"{a},{b},{t},{0.9**t + a * b}\n" for a in (1, 2) for b in (3, 4) for t in range(40))
    query = {"upload": upload_files(client, **{"a.csv": "eps,b,time,x\n" + "".join(rows)})}
    query |= {"role1": "second", "low": 2, "high": 2, "low2": 3}
    assert (
        "must differ" in draw(["answer"], VISITOR, RUN_OPTIONS, **query, high2=3)["answer"]["text"]
    )
    assert "flip" in draw(["answer"], VISITOR, RUN_OPTIONS, **query, high2=6)["answer"]["text"]
    assert [path.tolist() for path in paths] == [[[2, 3], [2, 6]]]
