"""Every `sh` and `python` block of the manual runs, page by page, beside a copy of the examples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import tfckpt
from support import ROOT, needed
from tfckpt._cli.main import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
#: These exit with 1 when they find what they look for.
FINDERS = 'tfckpt() { command tfckpt "$@" && return; s=$?; [ $s = 1 ] && [[ $1 =~ ^(verify|diff|match)$ ]]; }\n'


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_page_runs(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in BLOCK.findall(page.read_text()):
        if "import torch" in code:
            needed("torch")
        command = ["bash", "-ec", FINDERS + code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stderr


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
    assert {page.name for page in PAGES[1:]} <= {Path(link).name for page, link in links if page == PAGES[0]}


def test_the_reference_and_the_help_are_complete():
    reference, context = (ROOT / "docs" / "reference.md").read_text(), click.Context(cli)
    for verb in cli.list_commands(context):
        command = cli.get_command(context, verb)
        assert f"Example:\n      tfckpt {verb} " in re.sub(r"Examples?:\n +", "Example:\n      ", command.help)
        options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
        assert f"tfckpt {verb}" in reference and all(option.opts[0] in reference for option in options), verb
    assert [name for name in tfckpt.__all__ if f"`{name}" not in reference] == []


def test_nothing_installs_tfckpt_by_name():
    """It is not on PyPI, so that could fetch a stranger's package."""
    files = [*PAGES, *(ROOT / "src").rglob("*.py")]
    assert [file.name for file in files if re.search(r"install ['\"]?tfckpt\b", file.read_text())] == []


def test_the_paths_that_the_architecture_names_exist():
    paths = re.findall(r"`((?:_[a-z]+|tests|scripts)/[\w/.]+)`", (ROOT / "docs" / "architecture.md").read_text())
    assert len(paths) > 40
    assert [path for path in paths if not ((ROOT / "src" / "tfckpt" / path).exists() or (ROOT / path).exists())] == []
