import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from filelock import FileLock

from parc_dash.dashboard.server import cache
from parc_dash.dashboard.server.backends import CacheUnavailableError, DiskBackend, get_backend
from parc_dash.dashboard.server.config import ServerConfig, get_config
from parc_dash.exceptions import ParcError


def test_the_disk_cache_is_bounded_in_bytes_and_keeps_the_newest(tmp_path):
    disk = DiskBackend(tmp_path, 1_000_000)
    for index in range(200):
        disk.set(str(index), bytes(50_000))
        assert sum(file.stat().st_size for file in tmp_path.rglob("*.val")) < 1_000_000
    assert (disk.get("0"), disk.get("199")) == (None, bytes(50_000))


def test_damage_inside_an_array_is_noticed():
    key = cache.make_key("damaged")
    cache.set_value(key, np.zeros(10_000))
    newest = max(
        get_config().cache_directory.rglob("*.val"), key=lambda file: file.stat().st_mtime_ns
    )
    data = bytearray(newest.read_bytes())
    data[40_000] = 1
    newest.write_bytes(data)
    cache._memory_cache.clear()
    assert cache.get_or_compute(key, lambda: "computed again") == "computed again"


def test_a_cache_folder_that_others_can_write_to_is_refused(tmp_path):
    (tmp_path / "parc-cache").mkdir()
    (tmp_path / "parc-cache").chmod(0o777)
    with pytest.raises(ParcError, match="writable by no one else"):
        _ = ServerConfig(cache_dir=str(tmp_path)).cache_directory


def test_a_result_that_the_cache_cannot_hold_is_reported_and_not_computed_for_ever(
    draw, monkeypatch
):
    write = get_backend().set

    def nearly_full(key, value, seconds):
        if len(value) > 20_000:
            raise CacheUnavailableError("The disk is full.")
        write(key, value, seconds)

    monkeypatch.setattr(get_backend(), "set", nearly_full)
    monkeypatch.setattr(cache, "_keep", lambda key, value, size: value)  # jobs share no memory
    assert "no room" in draw(["separation"], m=41, sigma=0.2)["separation"]["text"]


@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda at: (at / "cache.db").write_bytes(b"x" * 9999)]
)
def test_the_disk_cache_recovers_from_losing_its_index(tmp_path, harm):
    disk = DiskBackend(tmp_path, 1_000_000)
    disk.set("old", b"value")
    disk.close()
    harm(tmp_path / "entries")
    with suppress(CacheUnavailableError):
        disk.get("old")
    disk.set("new", b"value")
    assert (disk.get("old"), disk.get("new")) == (None, b"value")


def test_a_lock_is_looked_at_every_few_milliseconds(tmp_path, monkeypatch):
    disk, pauses = DiskBackend(tmp_path, 1_000_000), []
    with ExitStack() as holder:
        other = FileLock(tmp_path / "locks/name", thread_local=False)
        with ThreadPoolExecutor() as pool:
            holder.enter_context(pool.submit(other.acquire).result())
        monkeypatch.setattr("time.sleep", lambda seconds: pauses.append(seconds) or holder.close())
        with disk.lock("name"):
            assert pauses == [0.004]
