"""Real environments with small stand-ins for the wheels, broken as users break them."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.model.fact import Unknown
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.probes.host import Host
from envdoctor.probes.integrity import harm_to, probe_integrity
from envdoctor.probes.packages import probe_packages
from envdoctor.probes.records import Records
from support.cli import check_quickly
from support.environments import fake_environment
from support.probing import run_probe, write_files
from support.snapshots import judge, snapshot

OURS = ("package-conflict", "install-damaged", "package-shadowed")
SOURCE = "def relu(x):\n    return max(x, 0)\n" * 40
RECORD_PIECES = b'\ntorch/ \ntorch .py .so ,x,12\n , ,, 12 \xff \0 " .. \xc2\xb2 /'.split(b" ")
TORCH_FILES = {
    "torch/nn/__init__.py": "from . import (\n    functional as F,\n)\n",
    "torch/nn/functional.py": SOURCE,
    "torch/hub.py": SOURCE,
    "torch/include/torch.h": "//",
    "torch/test/test_nn.py": SOURCE,
}


@pytest.fixture
def env(tmp_path):
    return fake_environment(tmp_path, init="from torch import nn\n", files=TORCH_FILES, requires=["triton==3.1.0"])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "lib.so"
    source = b"char data[50000] = {1}; int f(void) { return data[0]; }"
    subprocess.run(["gcc", "-g", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, check=True)
    return path


def findings(environment, **options):
    return [finding for finding in check_quickly(environment, **options).json["findings"] if finding["id"] in OURS]


def only(environment, finding_id, severity, **options):
    found = findings(environment, **options)
    assert [(finding["id"], finding["severity"]) for finding in found] == [(finding_id, severity)]
    return found[0]


def commands(finding):
    return finding["fixes"][0]["commands"]


def test_harmless_overlaps_edits_and_pruning_are_no_fault(env, tmp_path):
    env.add("nvidia-nccl-cu12", "2.21.5", files={"nvidia/__init__.py": "", "nvidia/same.py": SOURCE, "tests/a.py": "1"})
    env.add("nvidia-nvtx-cu12", "12.4", files={"nvidia/__init__.py": "#", "nvidia/same.py": SOURCE, "tests/a.py": "22"})
    env.add("nvidia-ml-py", "13.0", files={"pynvml.py": SOURCE})
    env.add("pynvml", "13.0.1", ["nvidia-ml-py"], files={"pynvml_utils/__init__.py": ""})
    (env.site / "torch/nn/functional.py").write_text(SOURCE.replace("max", "min", 1) + "# patched\n")
    shutil.rmtree(env.site / "torch/include")
    shutil.rmtree(env.site / "torch/test")
    (tmp_path / "torch").mkdir()
    assert findings(env, cwd=tmp_path) == []


@pytest.mark.parametrize(("order", "severity"), [(1, "error"), (-1, "warning")])
def test_two_tritons_of_equal_size_are_told_apart_by_hash(env, order, severity):
    for name, version in [("triton", "3.1.0"), ("pytorch-triton-rocm", "2.1.0")][::order]:
        env.add(name, version, files={"triton/__init__.py": "", "triton/jit.py": f"v = '{version}'\n"})
    removal, reinstallation = commands(only(env, "package-conflict", severity))
    assert removal.endswith(" pytorch-triton-rocm")
    assert reinstallation.endswith("--no-deps triton==3.1.0")


def test_the_gpu_build_is_kept_though_the_plain_one_is_required(env):
    env.add("faster-whisper", "1.0", ["onnxruntime"])
    for name in ("onnxruntime-gpu", "onnxruntime"):
        env.add(name, "1.20.1", files={"onnxruntime/capi/state.so": name})
    assert commands(only(env, "package-conflict", "error"))[1].endswith("onnxruntime-gpu==1.20.1")


def test_a_stale_record_is_one_conflict_and_no_damage(env):
    env.add("numpy", "1.26.4", files={"numpy/old.py": SOURCE, "numpy/version.py": "1"})
    (env.site / "numpy/old.py").unlink()
    env.add("numpy", "2.1.0", files={"numpy/version.py": "22"})
    assert commands(only(env, "package-conflict", "warning"))[-1].endswith("numpy==2.1.0")


def test_a_package_hides_a_module(env):
    env.add("nvidia-ml-py", "12.560.30", files={"pynvml.py": SOURCE})
    env.add("pynvml", "11.4.1", files={"pynvml/__init__.py": SOURCE})
    assert commands(only(env, "package-conflict", "warning"))[0].endswith(" pynvml")


@pytest.mark.parametrize(
    ("path", "content", "severity"),
    [
        ("torch/nn/functional.py", None, "error"),
        ("torch/nn/functional.py", "", "error"),
        ("torch/nn/functional.py", SOURCE[:500], "error"),
        ("torch/hub.py", None, "warning"),
    ],
    ids=["deleted", "emptied", "cut", "not-imported"],
)
def test_lost_source_is_an_error_where_the_import_needs_it(env, path, content, severity):
    (env.site / path).unlink()
    if content is not None:
        (env.site / path).write_text(content)
    finding = only(env, "install-damaged", severity)
    assert finding["evidence"][0].startswith(path)
    assert commands(finding)[0].endswith("torch==2.5.1+cu124 --index-url https://download.pytorch.org/whl/cu124")


def test_a_stripped_library_is_sound_and_a_cut_one_is_not(library, tmp_path):
    size, copy = library.stat().st_size, tmp_path / "copy.so"
    subprocess.run(["strip", "-o", copy, library], check=True)
    assert copy.stat().st_size < size
    assert harm_to(Host(), str(copy), size) is None
    for kept, harm in [(0, "empty"), (20, "truncated"), (size // 2, "truncated"), (size - 2500, "shortened")]:
        copy.write_bytes(library.read_bytes()[:kept])
        assert harm_to(Host(), str(copy), size) == harm


def test_bad_metadata_and_pip_leftovers(env):
    (env.add("triton", "3.1.0") / "RECORD").write_bytes(b"\xff\0" * 100)
    (env.add("numpy", "2.1.0") / "METADATA").unlink()
    write_files(env.site, {"~orch/__init__.py": "", "~equests/__init__.py": ""})
    found = {finding["title"].split()[0]: finding for finding in findings(env)}
    severities = {name: finding["severity"] for name, finding in found.items()}
    assert severities == {"triton": "warning", "numpy": "warning", "torch": "info"}
    subprocess.run(commands(found["torch"])[0], shell=True, check=True)
    assert not (env.site / "~orch").exists()


def test_fifos_loops_and_odd_names_are_findings(env):
    info = env.add("triton", "3.1.0", files={"triton/a.py": "1", "triton/b.so": "1"})
    for name in ("a.py", "b.so"):
        (env.site / "triton" / name).unlink()
    os.mkfifo(env.site / "triton/a.py")
    (env.site / "triton/b.so").symlink_to("b.so")
    with (info / "RECORD").open("ab") as record:
        record.write(b"triton/\xff.py,sha256=x,3\n")
    assert len(only(env, "install-damaged", "warning")["evidence"]) == 3


@settings(max_examples=60)
@given(st.lists(st.sampled_from(RECORD_PIECES)).map(b"".join))
def test_any_record_can_be_read(tmp_path_factory, content):
    site = tmp_path_factory.mktemp("site")
    for version, text in (("1", content), ("2", content.replace(b"12", b"1"))):
        write_files(site, {f"torch-{version}.dist-info/METADATA": f"Name: torch\nVersion: {version}\n"})
        (site / f"torch-{version}.dist-info/RECORD").write_bytes(text)
    assert not isinstance(run_probe(probe_integrity, {}, Interpreter("3.12.7", sys_path=(str(site),))), Unknown)


def test_owners_come_from_wheels_eggs_and_conda(tmp_path):
    files = {
        "site/a.dist-info/RECORD": "a/liba.so.1,sha256=x,1\r\n../bin/tool,,\r\n",
        "site/b.egg-info/installed-files.txt": "../b/_b.so\nPKG-INFO\n",
        "conda-meta/lib-c-1.0-h0.json": '{"files": ["lib/libc.so"]}',
    }
    write_files(tmp_path, files)
    installed = tuple(Distribution(name[0], "1", f"{tmp_path}/site/{name}") for name in ("a.dist-info", "b.egg-info"))
    records = Records(Host(), installed, str(tmp_path))
    paths = ("site/b/../a/liba.so.1", "bin/tool", "site/b/_b.so", "lib/libc.so", "site/a/liba.so")
    assert [records.owners(f"{tmp_path}/{path}") for path in paths] == [("a",), ("a",), ("b",), ("lib-c",), ()]
    assert records.shared_objects("b") == (f"{tmp_path}/site/b/_b.so",)


def test_a_folder_that_is_on_the_path_twice_counts_where_it_comes_first(tmp_path):
    write_files(tmp_path, {"first/numpy-1.26.4.dist-info/METADATA": "", "second/numpy-2.1.0.dist-info/METADATA": ""})
    (tmp_path / "link").symlink_to("first")
    python = Interpreter("3.12.7", sys_path=tuple(str(tmp_path / name) for name in ("first", "second", "link")))
    assert [each.version for each in run_probe(probe_packages, {}, python).distributions] == ["1.26.4", "2.1.0"]


def test_renaming_a_stray_file_cures_it_whatever_the_folder_is_called(env, tmp_path):
    folder = tmp_path / "it's $(here)"
    write_files(folder, {"torch.py": ""})
    subprocess.run(commands(only(env, "package-shadowed", "error", cwd=folder))[0], shell=True, check=True)
    assert findings(env, cwd=folder) == []


def test_a_second_torch_is_an_error_only_when_it_breaks_something(env, tmp_path):
    env.add_torch("2.4.1+cu121", site=tmp_path / "side")
    variables = {"PYTHONPATH": f"/src:{tmp_path}/side"}
    assert commands(only(env, "package-shadowed", "warning", env=variables)) == ["export PYTHONPATH=/src"]
    env.add("torchvision", "0.20.1", ["torch==2.5.1"], files={"torchvision/__init__.py": ""})
    assert check_quickly(env, env=variables).ids("error") == ["package-shadowed"]


def test_a_numpy_for_another_python_is_an_error_even_at_the_same_version(env, tmp_path):
    env.add("numpy", "1.24.4", files={"numpy/__init__.py": ""})
    built = {"numpy/__init__.py": "", "numpy/core/_umath.cpython-38-x86_64-linux-gnu.so": "x"}
    env.add("numpy", "1.24.4", files=built, site=tmp_path / "side")
    finding = only(env, "package-shadowed", "error", env={"PYTHONPATH": tmp_path / "side"})
    assert commands(finding) == ["unset PYTHONPATH"]


def test_a_pth_file_matters_only_if_it_goes_first(env, tmp_path):
    write_files(tmp_path, {"side/torch.py": ""})
    (env.site / "side.pth").write_text(f"{tmp_path}/side\n")
    assert findings(env) == []
    (env.site / "side.pth").write_text(f"import sys; sys.path.insert(0, '{tmp_path}/side')\n")
    assert "side.pth" in only(env, "package-shadowed", "error")["evidence"][0]


def test_a_package_list_alone_shows_known_rivals():
    names = ("nvidia-nccl-cu11", "nvidia-nccl-cu12", "nvidia-cublas", "nvidia-cublas-cu12", "triton")
    torch = Distribution("torch", "2.5.1", requires=(Requirement("nvidia-nccl-cu12"),))
    report = judge(snapshot(origin="pasted", packages=Packages((torch, *(Distribution(n, "2.21") for n in names)))))
    (finding,) = (finding for finding in report.findings if finding.id in OURS)
    assert (finding.severity, finding.basis) == ("warning", "documented")
    assert finding.fixes[0].commands[0].endswith("uninstall -y nvidia-nccl-cu11")
    assert set(OURS) <= {skipped.check for skipped in report.not_checked}
