import os
import socket
import subprocess

import psutil
import pytest

from parc_dash.dashboard.server.backends import CacheUnavailableError, RedisBackend
from testbed.browser_harness import kill_tree
from testbed.programs import require_program


@pytest.fixture
def redis(tmp_path):
    path = tmp_path / "s"
    command = [require_program("redis-server"), "--port", "0", "--unixsocket", "s", "--save", ""]
    process = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    next(line for line in process.stdout if "ready to accept" in line.lower())
    yield RedisBackend(f"unix://{path}")
    kill_tree(process)
    process.stdout.close()


def test_only_the_locks_of_the_killed_process_are_released(redis):
    with redis.lock("a long computation's key"):
        redis.release_locks(os.getpid() + 1)
        assert len(redis._client.keys("parc:lock:*")) == 1
        redis.release_locks(os.getpid())
        assert not redis._client.keys("parc:lock:*")


def test_after_a_timeout_calls_fail_without_contacting_redis(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        redis = RedisBackend(f"redis://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(CacheUnavailableError):
            redis.get("key")
        monkeypatch.setattr(
            redis._cache, "get", lambda _: pytest.fail("Redis was contacted again.")
        )
        with pytest.raises(CacheUnavailableError):
            redis.get("key")


def test_keys_are_listed_and_evicted_by_owner(redis):
    for key in ("a-1/x", "a-1/x:failure", "a-2/x", "x"):
        redis.set(key, b"value")
    assert redis.list_owners() == ["a-1", "a-2"]
    redis.evict_owner("a-1")
    assert redis.list_owners() == ["a-2"]
    assert redis.get("a-2/x") == redis.get("x") == b"value"
    redis.clear()
    assert (redis.get("a-2/x"), redis.get("x")) == (None, None)
