import warnings

import pytest

import parc_dash as parc
from parc_dash.io.files import open_files
from parc_dash.io.options import ReadOptions
from parc_dash.io.timeline import RecordSet

collect_ignore = ["hdf5/generate.py"]


@pytest.fixture
def read(tmp_path):
    """Read text as runs.csv, or several files by name. Each is text, bytes or a writer."""

    def read(files, *arguments, **options):
        files = files if isinstance(files, dict) else {"runs.csv": files}
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(exist_ok=True)
            if callable(content):
                content(path)
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings(action="ignore", category=parc.ReadingWarning):
            return parc.read([tmp_path / name for name in files], *arguments, **options)

    return read


@pytest.fixture
def read_series(tmp_path):
    """Read text, or what a writer writes, as `watch` does, and return the timeline."""

    def read_series(content, record=None, **options):
        path = tmp_path / "series.txt"
        content(path) if callable(content) else path.write_text(content, encoding="utf-8")
        return RecordSet.from_tables(open_files(path), ReadOptions(**options)).build_timeline(
            record
        )

    return read_series
