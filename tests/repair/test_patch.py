"""The Triton patch, on real wheels wherever a kernel is compiled."""

import os
import subprocess

import pytest

from support.cli import check_quickly, run_envdoctor
from support.real_environments import private_environment, real_ptxas, real_triton, triton_pins
from support.repairs import COMPILER, OLD_MAPPING, PATCH, UPGRADE

FORMULA = "        return 80 + minor\n"


def fix(environment, *arguments, env=None):
    return run_envdoctor("fix", "--quick", "--python", environment.python, "--format", "json", *arguments, env=env)


def using(release):
    return {"TRITON_PTXAS_PATH": real_ptxas(release)}


@pytest.mark.slow
def test_the_patch_is_proven_seen_by_check_and_undone_without_touching_a_hardlink(tmp_path):
    environment = private_environment(tmp_path, *triton_pins("3.1.0"))
    files = [environment.site / COMPILER, environment.site / "triton-3.1.0.dist-info/RECORD"]
    links, before = [tmp_path / file.name for file in files], [(f.read_bytes(), f.stat().st_mode) for f in files]
    for file, link in zip(files, links, strict=True):
        os.link(file, link)
    result = fix(environment, "--apply", "--yes", *PATCH, env=using("12.6"))
    assert result.returncode == 0
    assert "compiled a test kernel for sm_80 with ptxas 12.6" in result.json["done"][1]
    assert not {"triton-ptx-version", "install-damaged"} & {f["id"] for f in result.json["check"]["findings"]}
    assert f",{files[0].stat().st_size}" in next(row for row in files[1].read_text().split() if COMPILER in row)
    assert [(link.read_bytes(), link.stat().st_mode) for link in links] == before
    assert fix(environment, "--apply", "--yes", *PATCH).json["result"] == "unchanged"
    assert fix(environment, "--undo").returncode == 0
    assert [(file.read_bytes(), file.stat().st_mode) for file in files] == before


def test_a_patch_that_cannot_be_proven_is_taken_back(tmp_path):
    environment = private_environment(tmp_path, "triton==3.1.0")
    before = (environment.site / COMPILER).read_bytes()
    result = fix(environment, "--apply", "--yes", *PATCH)
    assert (result.returncode, (environment.site / COMPILER).read_bytes(), result.json["undo"]) == (1, before, None)
    assert "setuptools" in result.json["problems"][0]


def test_an_unaffected_triton_is_left_alone():
    result = fix(real_triton("3.5.1"), *PATCH)
    assert (result.returncode, result.json["diff"]) == (0, None)


def test_without_apply_only_the_diff_is_shown(shop):
    compiler = shop.add_triton()
    assert "+    if major >= 13:" in shop.fix(*PATCH, "--yes").json["diff"]
    assert compiler.read_text() == OLD_MAPPING


def test_an_unknown_patch_is_bad_usage():
    result = run_envdoctor("fix", "--patch", "triton-ptx")
    assert (result.returncode, "did you mean triton-ptx-version" in result.stderr) == (2, True)


@pytest.mark.parametrize("edit", [("    major,", "    import os\n    major,"), ("12: 80", "12: 42")])
def test_an_unfamiliar_function_is_refused(shop, edit):
    compiler = shop.add_triton(source := OLD_MAPPING.replace(*edit))
    result = shop.fix("--apply", "--yes", *PATCH)
    assert (result.returncode, "unfamiliar" in result.stderr, compiler.read_text()) == (2, True, source)


@pytest.mark.slow
def test_bytecode_that_is_never_checked_follows_the_source_and_line_ends_stay(shop):
    compiler = shop.add_triton(OLD_MAPPING.replace("\n", "\r\n"))
    python = shop.environment.python
    subprocess.run([python, "-m", "compileall", "-q", "--invalidation-mode", "unchecked-hash", compiler], check=True)
    ask = [python, "-B", "-c", "import compiler; print(compiler.ptx_get_version('12.6'))"]
    shop.fix("--apply", "--yes", *PATCH)
    assert subprocess.check_output(ask, cwd=compiler.parent) == b"85\n"
    assert compiler.read_bytes().count(b"\n") == compiler.read_bytes().count(b"\r\n")
    shop.fix("--undo")
    assert subprocess.check_output(ask, cwd=compiler.parent) == b"86\n"


@pytest.mark.slow
def test_repairs_are_undone_newest_first_and_a_later_edit_is_kept(shop):
    compiler = shop.add_triton()
    shop.dictate(UPGRADE)
    shop.fix("--apply", "--yes")
    shop.fix("--apply", "--yes", *PATCH)
    compiler.write_text(edited := compiler.read_text() + "# mine\n")
    first = shop.fix("--undo")
    assert (first.returncode, "has changed since" in first.json["problems"][0]) == (1, True)
    assert (compiler.read_text(), "gamma.py" in shop.state()) == (edited, True)
    assert "removed gamma 1" in shop.fix("--undo").json["done"]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("version", "releases", "hand_edit"),
    [
        *((version, ("12.6", "12.8", "12.9", "13.0"), None) for version in ("3.0.0", "3.1.0")),
        ("3.2.0", ("12.8", "12.9", "13.0"), None),
        *((version, ("13.0",), None) for version in ("3.3.1", "3.4.0")),
        ("3.1.0", ("13.0",), "        return 85 if minor >= 5 else 80 + minor\n"),
    ],
)
def test_every_failing_pair_compiles_once_patched(tmp_path, version, releases, hand_edit):
    environment = private_environment(tmp_path, *triton_pins(version))
    if hand_edit:
        environment.edit(COMPILER, FORMULA, hand_edit)
    assert check_quickly(environment, env=using(releases[0])).ids("error") == ["triton-ptx-version"]
    latent = fix(environment, "--apply", "--yes", *PATCH, env={"PATH": real_ptxas(releases[-1]).parent})
    assert f"compiled a test kernel for sm_80 with ptxas {releases[-1]}" in "\n".join(latent.json["done"])
    for release in releases[:-1]:
        result = run_envdoctor("check", "--python", environment.python, "--format", "json", env=using(release))
        outcomes = {each["test"]: each["outcome"] for each in result.json["snapshot"]["smoke"]}
        assert outcomes["triton-compile"] == "passed"


@pytest.mark.heavy
def test_triton_2_is_patched_on_the_evidence_of_its_header(tmp_path):
    environment = private_environment(tmp_path, *triton_pins("2.3.1"), "numpy", "filelock")
    result = fix(environment, "--apply", "--yes", *PATCH, env=using("13.0"))
    assert (result.returncode, "no kernel was compiled" in result.json["done"][1]) == (0, True)
