import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from parc_dash.cli import main
from parc_dash.datasets.samples import make_pasture_csv, make_sample_csv
from testbed.reference_tables import REFERENCE_TABLES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    text, namespace = page.read_text(), {}
    monkeypatch.chdir(tmp_path)
    Path("example.csv").write_text(make_sample_csv())
    Path("pasture.csv").write_text(make_pasture_csv())
    for name, system in re.findall(r"`(\w+\.toml)`:\n\n```toml\n(.*?)```", text, re.S):
        Path(name).write_text(system)
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, namespace)
    for line in re.findall(r"^parc-dash ((?:analyze|lyapunov|forecast|watch) [^#\n]*)", text, re.M):
        assert CliRunner().invoke(main, shlex.split(line)).exit_code == 0, line
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", REFERENCE_TABLES)
def test_reference_tables_are_current(name):
    text = "".join(page.read_text() for page in PAGES)
    assert [row for row in REFERENCE_TABLES[name]() if " | ".join(row) not in text] == []
