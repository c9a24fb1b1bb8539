"""The example pack, installed beside envdoctor, and what a pack that sleeps costs."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import envdoctor
from envdoctor import catalogue
from support.cli import clean_environment, run_envdoctor
from support.environments import fake_environment
from support.probing import write_files
from support.repairs import build_wheel, workshop

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/pack"
ID = "sprocket-version-mismatch"
ADD = {"1.0": "raise RuntimeError('SPROCKET_ERROR_PROTOCOL')", "2.0": "return a + b"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack")
    source = shutil.copytree(EXAMPLE, folder / "source")
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--target", folder / "site", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder / "site"


@pytest.fixture
def shop(tmp_path, installed):
    """A machine with driver 7, and the sprocket-torch for driver 6."""
    shop = workshop(tmp_path)
    for version, body in ADD.items():
        files = {"sprocket_torch.py": f"def add(a, b):\n    {body}\n"}
        build_wheel(shop.wheels, f"sprocket_torch-{version}", files=files)
    shop.install("sprocket-torch==1.0")
    write_files(tmp_path / "root", {"sys/module/sprocket/version": "7\n"})
    shop.env |= {"PYTHONPATH": str(installed), "ENVDOCTOR_SYSROOT": str(tmp_path / "root")}
    return shop


def check(shop, *arguments):
    python = shop.environment.python
    options = ["--python", python, "--ignore", "torch-missing", "--format", "json", *arguments]
    return run_envdoctor("check", *options, env=shop.env).json


def errors(report):
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def test_its_table_its_smoke_test_and_its_signature_give_one_finding_whose_fix_is_applied(shop):
    (finding,) = errors(check(shop))
    assert (finding["id"], finding["basis"]) == (ID, "observed")
    assert "driver 7 needs sprocket-torch 2.0" in finding["evidence"][0]
    assert "SPROCKET_ERROR_PROTOCOL" in finding["evidence"][1]

    # A fork would have the catalogue of its server, which lacks this pack.
    arguments = shop.arguments("--ignore", "torch-missing", "--apply", "--yes")
    assert run_envdoctor(*arguments, env=shop.env, fork=False).json["result"] == "applied"

    after = check(shop)
    assert not errors(after)
    assert [each["outcome"] for each in after["snapshot"]["smoke"] if each["test"] == "addition"] == ["passed"]


def test_its_signature_explains_a_log(installed):
    log = "RuntimeError: SPROCKET_ERROR_PROTOCOL\n"
    result = run_envdoctor("explain", "-", "--format", "json", stdin=log, env={"PYTHONPATH": installed})
    (finding,) = errors(result.json)
    assert finding["id"] == ID
    assert finding["fixes"][0]["summary"] == "install the release of sprocket-torch for the driver"


def test_its_table_is_listed_and_takes_a_validated_overlay(shop, tmp_path):
    assert "2.0" in run_envdoctor("matrix", "sprocket-drivers", env=shop.env).stdout
    overlay = tmp_path / "overlay.toml"
    overlay.write_text("[sprocket-drivers.7]\npackage = '1.0'\n")
    assert not errors(check(shop, "--quick", "--matrix", overlay))
    overlay.write_text("[sprocket-drivers.7]\npackage = '1.0; reboot'\n")
    refused = run_envdoctor("matrix", "sprocket-drivers", "--matrix", overlay, env=shop.env)
    assert (refused.returncode, "expected a string such as '2.0'" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("part", "text"),
    [
        ("checks.py", "1 / 0"),
        ("probe.py", "1 / 0"),
        ("signatures.toml", "[a]\nb = 1"),
        ("tables/sprocket-drivers.toml", "["),
    ],
)
def test_a_broken_part_is_reported_while_the_rest_run(shop, installed, tmp_path, part, text):
    broken = shutil.copytree(installed, tmp_path / "broken", ignore=shutil.ignore_patterns("__pycache__"))
    (broken / "envdoctor_sprocket" / part).write_text(text)
    shop.env["PYTHONPATH"] = str(broken)
    report = check(shop)
    assert any("sprocket" in crash["part"] for crash in report["crashes"])
    assert [finding["id"] for finding in report["ignored"]] == ["torch-missing"]


def test_a_pack_that_nothing_wakes_costs_only_its_manifest(tmp_path, installed):
    python = fake_environment(tmp_path, "2.5.1+cpu").python
    (tmp_path / "root").mkdir()
    program = f"import sys, envdoctor; envdoctor.diagnose({str(python)!r}, depth='quick'); print(*sys.modules)"
    env = clean_environment({"PYTHONPATH": installed, "ENVDOCTOR_SYSROOT": tmp_path / "root"})
    loaded = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, check=True)
    sleepers = ["envdoctor_sprocket", *(pack.module for pack in catalogue.packs().values() if pack.when)]
    assert {name for name in loaded.stdout.split() if name.startswith(tuple(sleepers))} == set(sleepers)


def test_a_plugin_reads_a_packs_facts_by_their_name_in_a_report():
    @envdoctor.check("mine", what="", why="", fix="")
    def driver(context):
        yield envdoctor.Finding("mine", "info", "inspected", context.need(context.snapshot.neuron).driver)

    assert envdoctor.run_check(driver, {"neuron": {"driver": "2.24"}})[0].title == "2.24"
    with pytest.raises(envdoctor.NotChecked):
        envdoctor.run_check(driver)


def test_the_example_uses_promised_names_alone_and_the_core_has_no_line_for_it():
    nodes = [node for path in EXAMPLE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("envdoctor")]
    assert {node.module for node in imports} == {"envdoctor"}
    assert {alias.name for node in imports for alias in node.names} <= set(envdoctor.__all__)
    assert not files_naming("sprocket")


@pytest.mark.parametrize("subject", ["neuron", "xpu", "tensorrt"])
def test_a_platform_is_named_in_few_files_outside_its_folder(subject):
    outside = [path for path in files_naming(subject) if not {subject, "portability", "ops"} & set(path.parts)]
    assert len([path for path in outside if path.stem not in ("scan", "ops")]) <= 6


def files_naming(word):
    files = [path for folder in ("envdoctor", "checks") for path in (ROOT / folder).rglob("*")]
    sources = [path for path in files if path.suffix in (".py", ".toml")]
    return [path.relative_to(ROOT) for path in sources if re.search(word, path.read_text("utf-8"), re.IGNORECASE)]
