"""Visitors' uploads and results, stored apart from the cache until they are deleted.

Each visitor has a directory, with one subdirectory per item. An item is created atomically, and its
list of contents holds a checksum of every part. Only an upload's corrections change afterwards.
Paths are built only from names that the server made, never from a visitor's text.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from parc_dash.dashboard.server.config import get_config
from parc_dash.exceptions import TransientError
from parc_dash.io.atomic import sync_to_disk, write_atomically

MODEL_FILE, FINDINGS_FILE, MANIFEST_FILE = "model.npz", "findings.json", "contents.json"
_CORRECTIONS_FILE = "corrections.json"
_NAME_PATTERN = re.compile(r"[0-9a-f]{16,40}")
_DRAFT_TIMEOUT_SECONDS = 600
"""A draft that nothing has been written to for this long has lost its writer."""


class ItemNotFoundError(TransientError):
    """There is no such item, or not for this visitor."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "That upload or result has expired, was deleted, or was made in another browser."
        )


class CorruptItemError(TransientError):
    """An item is not as it was written."""

    def __init__(self, *_: object) -> None:
        super().__init__("The stored copy is damaged. Delete it, and upload the file again.")


@dataclass(frozen=True)
class StoredItem:
    """One of a visitor's uploads or results, which need not exist."""

    visitor: str
    name: str

    @property
    def owner(self) -> str:
        """Marks whatever the cache holds that was computed from this item."""
        valid = _NAME_PATTERN.fullmatch(self.visitor) and _NAME_PATTERN.fullmatch(self.name)
        return f"{self.visitor}-{self.name}" if valid else ""

    @classmethod
    def from_owner(cls, owner: str) -> StoredItem:
        """Return the item that has this `owner`."""
        return cls(*owner.partition("-")[::2])

    @property
    def creation_time(self) -> float | None:
        """The Unix time at which it was stored, or None if it is not on the disk."""
        try:
            return self._directory.stat().st_mtime
        except FileNotFoundError, ItemNotFoundError:
            return None

    @property
    def expiry_time(self) -> float:
        """The Unix time at which it expires: infinite by default, and 0 if it is not on the disk.

        A link expires with the item that it shares, which is always the older of the two.
        """
        if (creation_time := self.creation_time) is None:
            return 0
        with suppress(CorruptItemError, KeyError):
            return StoredItem(self.visitor, self._load_manifest()["shares"]).expiry_time
        return creation_time + get_config().retention_seconds

    @property
    def exists(self) -> bool:
        """Whether it is there and has not expired."""
        return self.expiry_time > time.time()

    def read_manifest(self) -> dict[str, Any]:
        """Return what it was created with."""
        if not self.exists:
            raise ItemNotFoundError
        return self._load_manifest()

    def _load_manifest(self) -> dict[str, Any]:
        try:
            stored = dict(json.loads((self._directory / MANIFEST_FILE).read_bytes()))
        except OSError, ValueError, TypeError:
            raise CorruptItemError from None
        check = stored.pop("check", None)
        if "version" not in stored or (("sums" in stored or check) and check != _hash_json(stored)):
            raise CorruptItemError
        return stored

    def get_verified_path(self, part: str) -> Path:
        """Return one of its files, having checked that it is as it was written."""
        sums, path = self.read_manifest().get("sums", {}), self._directory / part
        try:
            status = path.stat()
            if part in sums and sums[part] != _hash_file(path, status.st_size, status.st_mtime_ns):
                raise CorruptItemError
        except OSError:
            raise (CorruptItemError if part in sums else ItemNotFoundError) from None
        return path

    def read_corrections(self) -> dict[str, str]:
        """Return the URL keys that `save_corrections` last stored with this upload."""
        try:
            stored = json.loads((self._directory / _CORRECTIONS_FILE).read_bytes())
            if stored["check"] == _hash_json(stored["query"]):
                return dict(stored["query"])
        except FileNotFoundError:
            return {}
        except OSError, ValueError, TypeError, KeyError:
            pass
        raise TransientError("Its stored corrections are damaged. Open it and enter them again.")

    def save_corrections(self, query: dict[str, str]) -> None:
        """Store the URL keys that say how this upload is read, replacing the previous ones."""
        with _lock_existing(self):
            status = self._directory.stat()
            try:
                with write_atomically(self._directory / _CORRECTIONS_FILE) as file:
                    file.write(json.dumps({"query": query, "check": _hash_json(query)}).encode())
            finally:  # the directory's modification time is the item's `creation_time`
                os.utime(self._directory, ns=(status.st_atime_ns, status.st_mtime_ns))

    @contextmanager
    def create(
        self, contents: dict[str, Any], size: int = 0, parent: StoredItem | None = None
    ) -> Iterator[Path]:
        """Yield a folder to fill, which then becomes the item.

        `size` is about what it will take. Nothing is kept if `source` is deleted meanwhile.
        """
        limit, home = get_config().storage_mb * 2**20, self._directory.parent
        if _measure_size(home) + size > limit // 10:
            raise TransientError(
                f"There is no room for this in your quota of {get_config().storage_mb / 10:,g} MB. "
                "Delete some of your files, or have PARC_STORAGE_MB raised."
            )
        if _measure_size(_get_root_directory()) + size > limit:
            raise TransientError(
                "There is no room for this in the server's storage quota. Delete some of your "
                "files, or have PARC_STORAGE_MB raised."
            )
        draft = home / f"draft-{(parent or self).name}-{generate_name()}"
        try:
            with _lock_existing(parent):
                draft.mkdir(mode=0o700, parents=True)
            yield draft
            _write_manifest(draft, contents)
            with _lock_existing(parent):
                _remove_directory(self._directory)
                draft.rename(self._directory)
            for folder in (home, home.parent, home.parent.parent):
                sync_to_disk(folder)
        except OSError as error:
            if parent and not parent.exists:
                raise ItemNotFoundError from None
            raise TransientError(f"The server cannot store this: {error.strerror}.") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def remove(self) -> list[StoredItem]:
        """Delete it with its results, finished or not, and all links to them. Return the items."""
        with _lock_storage():
            if self.creation_time is None:
                return []
            sources = {item: item.parent for item in list_items(self.visitor)}
            derived = [item for item, source in sources.items() if source == self]
            links = [item for item, source in sources.items() if source in derived]
            removed = [*links, *derived, self]
            drafts = self._directory.parent.glob(f"draft-{self.name}-*")
            for folder in [*drafts, *(each._directory for each in removed)]:
                _remove_directory(folder)
            sync_to_disk(self._directory.parent)
        return removed

    @property
    def parent(self) -> StoredItem | None:
        """The upload that a result was made from, or the item that a link shares."""
        with suppress(TransientError, KeyError):
            return StoredItem(self.visitor, self.read_manifest()["query"]["upload"])
        return None

    @property
    def _directory(self) -> Path:
        if not self.owner:
            raise ItemNotFoundError
        return _get_root_directory() / self.visitor / self.name


def resolve_item(visitor: str, name: str) -> StoredItem:
    """Return the visitor's item of that name, or that of the share with that `owner`."""
    if "-" not in name:
        return StoredItem(visitor, name)
    share = StoredItem.from_owner(name)
    with suppress(TransientError, KeyError):
        return StoredItem(share.visitor, share.read_manifest()["shares"])
    return StoredItem("", "")


def create_link(item: StoredItem, key: str, query: dict[str, str]) -> StoredItem:
    """Let anyone read an item, by a link with the query and the share's `owner` as `key`."""
    new = StoredItem(item.visitor, generate_name())
    link = query | {key: new.owner}
    with new.create(
        {"shares": item.name, "query": {"upload": item.name}, "link": link}, parent=item
    ):
        return new


def generate_name() -> str:
    """Return a name for an upload."""
    return secrets.token_hex(8)


def list_items(visitor: str) -> list[StoredItem]:
    """Return the visitor's items, newest first."""
    found = (StoredItem(visitor, each.name) for each in (_get_root_directory() / visitor).glob("*"))
    existing = (item for item in found if item.exists)
    return sorted(existing, key=lambda item: item.creation_time or 0, reverse=True)


def remove_expired() -> float:
    """Delete what has expired or was abandoned, and return when the next item is due."""
    now, due = time.time(), [float("inf")]
    for folder in _get_root_directory().glob("*/*"):
        with suppress(FileNotFoundError):
            if (deletion_time := _get_deletion_time(folder)) > now:
                due.append(deletion_time)
                continue
            with _lock_storage():  # a link looks expired while its result is being replaced
                if _get_deletion_time(folder) <= now:
                    _remove_directory(folder)
    return min(due)


def _get_deletion_time(directory: Path) -> float:
    """Return the Unix time at which an item expires, or a draft counts as abandoned."""
    if (item := StoredItem(directory.parent.name, directory.name)).owner:
        return item.expiry_time
    write_time = max(path.stat().st_mtime for path in (directory, *directory.glob("*")))
    return write_time + min(_DRAFT_TIMEOUT_SECONDS, max(get_config().retention_seconds, 5))


def _write_manifest(draft: Path, contents: dict[str, Any]) -> None:
    """Add the list of contents, and wait until all is on the disk."""
    sums = {each.name: _hash_file.__wrapped__(each) for each in draft.iterdir()}
    stored = {"version": 1, **contents, "sums": sums}
    (draft / MANIFEST_FILE).write_text(json.dumps(stored | {"check": _hash_json(stored)}))
    for path in (*draft.iterdir(), draft):
        sync_to_disk(path)


def _remove_directory(folder: Path) -> None:
    """Take a folder out of sight at once. What a crash leaves of it counts as a draft."""
    with suppress(FileNotFoundError):
        shutil.rmtree(
            folder.rename(folder.with_name(f"draft-{generate_name()}")), ignore_errors=True
        )


@contextmanager
def _lock_existing(source: StoredItem | None) -> Iterator[None]:
    with _lock_storage():
        if source and not source.exists:
            raise ItemNotFoundError
        yield


def _lock_storage() -> FileLock:
    return FileLock(get_config().data_directory / "visitors.lock")


@lru_cache(maxsize=2000)
def _hash_file(path: Path, *_: int) -> str:
    """Hash a file, once for each size and time of change."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_json(stored: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()


def _get_root_directory() -> Path:
    return get_config().data_directory / "visitors"


def _measure_size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total
