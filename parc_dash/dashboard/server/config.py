"""The server's settings, read from `PARC_*` environment variables."""

import math
import os
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from parc_dash.config import BaseConfig, define_field
from parc_dash.exceptions import ParcError


def _declare_variable(name: str, default: object, meaning: str, **details: Any) -> Any:
    return define_field(default, name, "", name, meaning, **details)


class ServerConfig(BaseConfig, frozen=True):
    """Each field is set by the environment variable that it names."""

    host: str = _declare_variable("PARC_HOST", "127.0.0.1", "The address to listen on.")
    port: int = _declare_variable(
        "PARC_PORT", 8050, "The port; 0 picks a free one.", limits=(0, 65535)
    )
    url_prefix: str = _declare_variable(
        "PARC_URL_PREFIX", "/", "The path under which a proxy serves the app."
    )
    access_key: str = _declare_variable(
        "PARC_ACCESS_KEY",
        "",
        "The key that visitors need. Off loopback, one is generated if this is empty.",
    )
    open_access: bool = _declare_variable("PARC_OPEN_ACCESS", False, "Let anyone in without a key.")
    workers: int = _declare_variable(
        "PARC_WORKERS", 4, "Web processes; two per core is a good number.", limits=(1, 256)
    )
    data_dir: str = _declare_variable(
        "PARC_DATA_DIR",
        "",
        "Uploads, results and the generated key. By default, the user's data folder.",
    )
    cache_dir: str = _declare_variable(
        "PARC_CACHE_DIR", "", "Trained models; safe to delete. By default, the user's cache folder."
    )
    cache_mb: int = _declare_variable(
        "PARC_CACHE_MB", 500, "The most that the cache holds on disk.", limits=(1, 10**7)
    )
    redis_url: str = _declare_variable(
        "PARC_REDIS_URL", "", "Moves the cache to Redis and the jobs to Celery workers."
    )
    job_slots: int = _declare_variable(
        "PARC_JOB_SLOTS",
        2,
        "How many jobs of each kind run at once; one per core is a good number.",
        limits=(1, 1024),
    )
    job_seconds: int = _declare_variable(
        "PARC_JOB_SECONDS", 600, "The time limit of one job.", limits=(1, 10**6)
    )
    job_memory_mb: int = _declare_variable(
        "PARC_JOB_MEMORY_MB", 4000, "The memory limit of one job (on Linux).", limits=(50, 10**7)
    )
    warm_up: bool = _declare_variable(
        "PARC_WARM_UP", True, "Compute each example's opening state before anyone asks for it."
    )
    keep_days: float | None = _declare_variable(
        "PARC_KEEP_DAYS",
        None,
        "Days after which uploads and results are deleted. By default, they never expire.",
        limits=(0, 36500),
    )
    storage_mb: int = _declare_variable(
        "PARC_STORAGE_MB",
        20_000,
        "The most that all uploads may take; one visitor may use a tenth.",
        limits=(1, 10**9),
    )

    @property
    def prefix(self) -> str:
        """The URL prefix with a slash at each end."""
        return f"/{self.url_prefix.strip('/')}/".replace("//", "/")

    @property
    def retention_seconds(self) -> float:
        """How long an upload or result is stored; infinite unless `keep_days` is set."""
        return math.inf if self.keep_days is None else self.keep_days * 24 * 3600

    @property
    def data_directory(self) -> Path:
        """Where uploads, results and the generated key are kept."""
        return _create_private_directory(
            Path(self.data_dir or platformdirs.user_data_dir("parc-dash"))
        )

    @property
    def cache_directory(self) -> Path:
        """Where the cache is kept: a folder of our own, since pruning deletes what is in it."""
        base = Path(self.cache_dir or platformdirs.user_cache_dir("parc-dash"))
        return _create_private_directory(base / "parc-cache", exclusive=True)


@cache
def get_config() -> ServerConfig:
    """Return this process's settings."""
    names = {each.key: name for name, each in ServerConfig.get_field_specs().items()}
    given: dict[str, Any] = {
        name: os.environ[key] for key, name in names.items() if os.environ.get(key)
    }
    return ServerConfig(**given)


def _create_private_directory(folder: Path, *, exclusive: bool = False) -> Path:
    folder = folder.absolute()  # Flask would resolve a relative path against the package
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ParcError(
            f"Cannot create {folder}: {error.strerror}. Set PARC_DATA_DIR and PARC_CACHE_DIR."
        ) from None
    # The cache holds pickles, so whoever can write there can run code as this user.
    status = folder.stat()
    if exclusive and os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o22):
        raise ParcError(f"{folder} must belong to this user and be writable by no one else.")
    return folder
