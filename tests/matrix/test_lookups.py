import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.compatibility.companions import needs_numpy_1
from envdoctor.compatibility.machine import Machine
from envdoctor.matrix import load_matrix
from envdoctor.matrix.archs import how_it_runs

MATRIX = load_matrix()


def builds(version, platform):
    return {build.variant: build for build in MATRIX.torch_builds(version) if build.platform == platform}


@pytest.mark.parametrize(
    ("version", "release"),
    [
        ("2.5.0+cu124", "2.5.0"),
        ("2.6.0a0+df5bbc0.nv24.11", "2.6.0"),
        ("2.10.0.dev20250929+rocm7.0", "2.10.0"),
        ("2.5.9", "2.5.1"),
        ("2.1", "2.1.2"),
    ],
)
def test_a_version_finds_its_release(version, release):
    assert MATRIX.torch_release(version).version == release


def test_triton_pin_depends_on_python():
    release = MATRIX.torch_release("2.5.1")
    assert (release.triton_for("3.12.7"), release.triton_for("3.13.0")) == ("==3.1.0", None)


def test_numpy2_came_later_on_windows():
    linux, windows = Machine("cpu", platform="linux-x86_64"), Machine("cpu", platform="windows-x86_64")
    versions = ("1.14.0a0+410ce96", "2.2.2", "2.4.0", "2.4.1")
    needs = [(needs_numpy_1(each, linux, MATRIX), needs_numpy_1(each, windows, MATRIX)) for each in versions]
    assert needs == [(True, True), (True, True), (False, True), (False, False)]


@pytest.mark.parametrize(
    ("version", "platform", "variant"),
    [
        ("2.5.1", "linux-x86_64", "cu124"),
        ("2.10.0", "linux-aarch64", "cpu"),
        ("2.11.0", "linux-aarch64", "cu130"),
        ("2.14.1", "windows-x86_64", "cpu"),
        ("2.2.2", "macos-x86_64", "cpu"),
    ],
)
def test_what_plain_pip_install_gives(version, platform, variant):
    assert [name for name, build in builds(version, platform).items() if build.on_pypi] == [variant]


def test_a_build_on_the_pytorch_index():
    build = builds("2.6.0", "linux-x86_64")["cu126"]
    assert (build.index_url, build.cuda, build.glibc) == ("https://download.pytorch.org/whl/cu126", "12.6", "2.28")


def test_the_last_build_for_a_v100():
    usable = [build for build in MATRIX.torch_builds() if build.verified and how_it_runs(build.archs, "sm_70")]
    assert (usable[0].version, usable[0].variant) == ("2.14.1", "cu126")


@pytest.mark.parametrize(
    ("name", "torch", "expected"),
    [
        ("torchvision", "2.5.1+cu124", "0.20.1"),
        ("torchvision", "2.6.0a0+df5bbc0.nv24.11", "0.21.0"),
        ("torchvision", "2.14.1+cu126", "0.29.1"),
        ("torchaudio", "2.0.1", "2.0.2"),
        ("torchaudio", "2.13.0+cu126", "2.11.0"),
        ("torchcodec", "2.6.0", "0.2.1"),
        ("xformers", "2.5.1", "0.0.29.post1"),
        ("triton", "2.5.1", "3.1.0"),
        ("triton-windows", "2.7.1", "3.3.1.post21"),
        ("triton", "1.13.1", None),
        ("vllm", "2.0.1", None),
        ("requests", "2.5.1", None),
    ],
)
def test_companion_for(name, torch, expected):
    companion = MATRIX.companion_for(name, torch)
    assert (companion.version if companion else None) == expected


def test_vllm_pins_and_wheels():
    vllm = MATRIX.package_release("vllm", "0.11.0")
    assert (vllm.torch, vllm.pins["torchvision"], vllm.per_variant) == ("==2.8.0", "==0.23.0", False)
    assert vllm.supports("3.12.7", "linux-x86_64", "2.36")
    assert not vllm.supports("3.14", "linux-x86_64")
    assert not vllm.supports("3.13t", "linux-x86_64")
    assert not vllm.supports("3.12", "linux-x86_64", "2.12")
    assert not vllm.supports("3.12", "windows-x86_64")


def test_triton_and_cuda():
    triton, cuda = MATRIX.triton_release("3.1.0+cf34004b8a"), MATRIX.cuda_release("12.6.85")
    assert (triton.ptxas, triton.newest_arch) == (("12.4",), "sm_90")
    assert (cuda.ptx, cuda.archs[-1]) == ("8.5", "sm_90a")


def test_driver_floors():
    assert MATRIX.minimum_driver("12.8") == "525.60.13"
    assert MATRIX.minimum_driver("11.8", windows=True) == "452.39"
    assert (MATRIX.first_driver("sm_100a"), MATRIX.first_driver("gfx942")) == ("570", None)


@pytest.mark.parametrize(
    ("driver", "cuda"),
    [("535.104.05", "12.2"), ("R580", "13.0"), ("551.61", "12.4"), ("537.13", "12.2"), ("475.14", "11.4")],
)
def test_driver_branch(driver, cuda):
    assert MATRIX.driver_branch(driver).cuda == cuda


@pytest.mark.parametrize("version", ["9999.0.0", "0.1", "", "N/A"])
def test_what_the_matrix_does_not_know_is_none(version):
    lookups = (MATRIX.torch_release, MATRIX.triton_release, MATRIX.cuda_release, MATRIX.minimum_driver)
    assert [lookup(version) for lookup in (*lookups, MATRIX.driver_branch)] == [None] * 5
    assert MATRIX.torch_builds(version) == ()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text() | st.text("0123456789.+-_ asmpostcu"))
def test_odd_text_gives_a_row_of_the_tables_or_nothing(text):
    assert MATRIX.torch_release(text) in (None, *MATRIX.torch_releases())
    assert MATRIX.cuda_release(text) in (None, *MATRIX.cuda_releases())
    assert MATRIX.driver_branch(text) in (None, *MATRIX.driver_branches())
    assert MATRIX.companion_for("torchvision", text) in (None, *MATRIX.package_releases("torchvision"))
    assert all(gpu in MATRIX.gpus() or gpu.name == gpu.arch for gpu in MATRIX.find_gpus(text))


def test_tables_are_json():
    for table in MATRIX.tables():
        assert table.description
        assert json.loads(json.dumps(table.rows)) == table.rows
    assert not MATRIX.rows("nonesuch")


def test_threads_get_the_same_answer():
    matrix = load_matrix()
    with ThreadPoolExecutor(8) as pool:
        answers = set(pool.map(matrix.torch_builds, ["2.5.1"] * 8))
    assert answers == {MATRIX.torch_builds("2.5.1")}


def test_only_the_tables_in_use_are_read():
    program = """
import os, sys
from envdoctor.matrix import load_matrix
sys.addaudithook(lambda event, args: event == "open" and print(os.path.basename(str(args[0]))))
load_matrix().minimum_driver("12.6")
"""
    opened = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {name for name in opened if name.endswith(".toml")} == {"driver-floors.toml"}
