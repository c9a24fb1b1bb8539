"""The manual's links lead somewhere, and its commands run."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import clean_environment, run_envdoctor
from support.environments import fake_environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A launcher, a libtorch archive, a real package or a package index.
NEEDS_MORE_THAN_A_TEST_HAS = re.compile(
    r"srun|torchrun|--libtorch|--import diffusers|envdoctor (cluster|ops|recommend -r)"
)
FILES = {
    "issue.txt": "RuntimeError: operator torchvision::nms does not exist\n",
    "requirements.txt": "torch==2.5.1\n",
    "requirements.in": "torch>=2.4\n",
    "uv.lock": (ROOT / "tests/locks/files/uv/uv.lock").read_text(),
    "target.txt": "GPU 0: NVIDIA H100 80GB HBM3\nNvidia driver version: 535.104.05\n",
    "train.py": "raise RuntimeError('CUDA out of memory.')\n",
    "src/model.py": "import torch\ntorch.ones(1).cuda()\n",
}


def blocks(page):
    text = page.read_text()
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    indented = re.findall(r"(?<=\n\n)(?: {4}.*\n)+", re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL))
    return [*fenced, *(("", block) for block in indented)]


def commands():
    lines = (line.strip() for page in PAGES for kind, block in blocks(page) for line in block.splitlines())
    shown = (re.sub(r"^(RUN|\$) |\s+#.*", "", line) for line in lines)
    ours = (line for line in shown if re.search(r"(^|\| )envdoctor [a-z]", line))
    return [line for line in dict.fromkeys(ours) if not NEEDS_MORE_THAN_A_TEST_HAS.search(line)]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A shell prelude under which the commands examine a small environment, and the reports that they read."""
    python = fake_environment(tmp_path_factory.mktemp("desk"), "2.13.0+cpu").python
    report = run_envdoctor("report", "--quick", "--python", python, "--format", "json").stdout
    program = f'{shlex.quote(sys.executable)} -m envdoctor "$@"'
    prelude = f"""
        python() {{ {python} "$@"; }}
        envdoctor() {{ case $1 in check|fix|report) {program} --python {python};; *) {program};; esac; }}
        ln -s {python.parents[1]} venv
    """
    saved = ["report.json", "report.md", "works.md", "fails.md", "works.json", "fails.json", "reports/a.json"]
    return prelude, dict.fromkeys(saved, report)


@pytest.mark.parametrize("command", commands())
def test_a_command_in_the_docs_runs(command, desk, tmp_path):
    prelude, reports = desk
    for name, content in (FILES | reports).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    done = subprocess.run(
        ["sh", "-c", prelude + command], cwd=tmp_path, env=clean_environment(), input="", capture_output=True, text=True
    )
    # With no terminal to ask on, --apply refuses.
    assert done.returncode in (0, 1) or "--yes" in done.stderr or re.search("--expect|requirements.in", command), (
        done.stderr
    )
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["api.md", "plugins.md"])
def test_the_python_in_the_docs_runs(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/plugin")
    [program] = [block for kind, block in blocks(ROOT / "docs" / name) if kind == "python"]
    (tmp_path / "example.py").write_text(program)
    assert {"diagnosis", "run_check"} & runpy.run_path(str(tmp_path / "example.py")).keys()


def test_every_link_leads_somewhere_and_every_page_is_linked():
    links = {
        (page.parent / link).resolve()
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    }
    assert [link for link in links if not link.exists()] == []
    assert [page for page in PAGES[1:] if page not in links] == []


def test_nothing_advises_installing_the_name_on_pypi():
    folders = ("envdoctor", "checks", "docs", "examples")
    files = [ROOT / "README.md", *(path for folder in folders for path in (ROOT / folder).rglob("*"))]
    advice = re.compile(rb"(install|uvx|pipx run) envdoctor(?![\w/.-])(?! from)")
    sources = [path for path in files if path.is_file() and path.suffix != ".pyc"]
    assert [path for path in sources if advice.search(path.read_bytes())] == []
