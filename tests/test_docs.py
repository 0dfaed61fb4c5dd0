"""Runs the manual's shell commands in order, and checks its links."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from deployment_fixture import require_program

from consense.stream.cli import consense

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL_PAGES = (
    "README.md",
    "docs/explain.md",
    "docs/replay.md",
    "docs/integration.md",
    "docs/operations.md",
    "docs/review.md",
)


def extract_shell_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines() if not line.startswith(("make ", ". "))]


def test_tutorial_commands_succeed_in_order(broker, prefix, tmp_path):
    require_program("kcat")
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "CONSENSE_BOOTSTRAP": broker.bootstrap, "XDG_STATE_HOME": str(tmp_path)}
    for line in (line for page in TUTORIAL_PAGES for line in extract_shell_commands(page)):
        line = line.replace("localhost:9092", broker.bootstrap).replace("trial", prefix)
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, f"{line}\n{result.stderr}"
    assert "<svg" in (tmp_path / "report.html").read_text()
    with closing(sqlite3.connect(tmp_path / "kb.sqlite")) as db:
        row_count = db.execute("SELECT count(*) FROM facts").fetchone()[0]
    assert (
        row_count
        == sum(
            len(json.loads(line)["fillers"])
            for line in (tmp_path / "from-files.jsonl").read_text().splitlines()
        )
        > 1000
    )


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("".join(blocks), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_every_run_option_is_documented():
    text = (ROOT / "docs" / "settings.md").read_text()
    flags = [option.opts[0] for option in consense.commands["run"].params]
    assert [flag for flag in flags if f"`{flag}" not in text] == []
