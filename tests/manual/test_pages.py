"""The manual's links lead somewhere, its commands exist, and what it quotes from the source is there."""

import argparse
import re
import runpy
import shlex

import pytest
from markdown_it import MarkdownIt

from envdoctor.cli.main import main
from manual.transcripts import CONSOLE_BLOCK, PAGES, ROOT, SETTING

WITHOUT_AN_EXAMPLE = {"architecture.md", "benchmarks.md", "checks.md", "evidence.md"}


def blocks(page, *languages):
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    return [token.content for token in tokens if token.type == "fence" and token.info in languages]


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def commands_without_output():
    shown = "".join(block for page in PAGES for block in blocks(page, "sh", "dockerfile")).replace("\\\n", " ")
    return sorted(set(re.findall(r"envdoctor(?:\.pyz)? (?!envdoctor)([a-z][^#>&\n]*)", shown)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    broken = [
        (path, anchor) for path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(ROOT / "README.md")} == set()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in WITHOUT_AN_EXAMPLE], ids=lambda page: page.name
)
def test_a_page_opens_with_an_example_that_is_run(page):
    opening = page.read_text("utf-8").partition("\n## ")[0]
    assert SETTING.search(opening).end() < CONSOLE_BLOCK.search(opening).start()


@pytest.mark.parametrize("command", commands_without_output())
def test_a_command_that_is_not_run_has_valid_options(command, monkeypatch):
    parse = argparse.ArgumentParser.parse_intermixed_args

    def parse_and_stop(parser, arguments):
        parse(parser, arguments)
        parser.exit(0)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_intermixed_args", parse_and_stop)
    with pytest.raises(SystemExit) as stopped:
        main(shlex.split(command))
    assert stopped.value.code == 0


def test_the_plugin_on_the_page_is_the_example_and_passes_the_test_shown(tmp_path, monkeypatch):
    plugin, its_test = blocks(ROOT / "docs/plugins.md", "python")
    assert plugin == (ROOT / "examples/plugin/envdoctor_open_files.py").read_text()
    monkeypatch.syspath_prepend(ROOT / "examples/plugin")
    (tmp_path / "example.py").write_text(its_test)
    runpy.run_path(str(tmp_path / "example.py"))


def test_the_signature_on_the_page_is_a_real_row():
    [row] = blocks(ROOT / "docs/signatures.md", "toml")
    assert any(row in path.read_text("utf-8") for path in ROOT.glob("checks/envdoctor_checks/*/signatures.toml"))


def test_the_architecture_names_every_part_of_the_core_and_no_other():
    core = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## The core")[2]
    named = {
        name for cell in re.findall(r"^\| (`.*?) \|", core, re.MULTILINE) for name in re.findall(r"`(.*?)/?`", cell)
    }
    parts = {path.relative_to(ROOT / "envdoctor").parts[0] for path in (ROOT / "envdoctor").rglob("*.py")}
    assert named == parts - {"__init__.py", "__main__.py"}


def test_nothing_advises_installing_the_name_on_pypi():
    folders = ("envdoctor", "checks", "docs", "examples")
    files = [ROOT / "README.md", *(path for folder in folders for path in (ROOT / folder).rglob("*"))]
    advice = re.compile(rb"(install|uvx|pipx run) envdoctor(?![\w/.-])(?! from)")
    sources = [path for path in files if path.is_file() and path.suffix != ".pyc"]
    assert [path for path in sources if advice.search(path.read_bytes())] == []
