"""Small archives laid out as libtorch's are, and the real torch wheel as a libtorch."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import check_quickly, clean_environment, run_envdoctor
from support.environments import CU124_ARCHS, fake_environment
from support.nvidia_stand_in import RTX_4090, RTX_5090, simulated_machine
from support.probing import write_files
from support.shared_libraries import build_library

ID = "libtorch-mismatch"
WHEEL = Path(importlib.util.find_spec("torch").origin).parent
NEW_ABI = "_ZN3c106detail23torchInternalAssertFailEPKcS2_jS2_RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
OLD_ABI_FLAG = {"CXXFLAGS": "-O2 -D_GLIBCXX_USE_CXX11_ABI=0"}


@pytest.fixture(scope="module")
def no_torch(tmp_path_factory):
    return fake_environment(tmp_path_factory.mktemp("python"), torch=None)


def archive(root, version="2.5.1+cpu", standard=17):
    files = {"build-version": f"{version}\n", "share/cmake/Torch/TorchConfig.cmake": f"CXX_STANDARD {standard}\n"}
    if "+cu" in version:
        flags = ";".join(f"-gencode;arch=compute_{arch[3:]},code={arch}" for arch in CU124_ARCHS)
        files["include/ATen/cuda/CUDAConfig.h"] = f'#define NVCC_FLAGS_EXTRA "{flags}"\n'
        files["share/cmake/Caffe2/public/cuda.cmake"] = '"PyTorch requires CUDA 11.0 or above."\n'
        files["lib/libtorch_cuda.so"] = ""
    write_files(root, files)
    build_library(root / "lib/libtorch.so", needs=[build_library(root / "lib/libc10.so", [NEW_ABI])])
    return root


def tool(path, output):
    write_files(path.parent, {path.name: f"#!/bin/sh\necho '{output}'\n"})
    path.chmod(0o755)
    return path


def toolkit(folder, release):
    tool(folder / "cuda/bin/nvcc", f"Cuda compilation tools, release {release}, V{release}.1")
    return {"CUDA_HOME": folder / "cuda"}


def problems(result):
    return result.ids("error") + result.ids("warning")


@pytest.mark.parametrize("inside", ["", "lib", "share/cmake", "share/cmake/Torch"])
def test_a_sound_libtorch_needs_no_torch_in_python(tmp_path, no_torch, inside):
    machine = simulated_machine(tmp_path, gpus=(), driver=None)
    result = check_quickly(no_torch, "--libtorch", archive(tmp_path / "libtorch") / inside, env=machine)
    assert (problems(result), result.returncode) == ([], 0)


def test_torch_is_still_missing_for_what_needs_python(tmp_path, no_torch):
    result = check_quickly(no_torch, "--libtorch", archive(tmp_path), "--require", "compile")
    assert result.ids("error") == ["torch-missing"]


@pytest.mark.parametrize(
    ("command", "given", "cause"),
    [
        ("check", "absent", "no such folder"),
        ("report", "libtorch/build-version", "it is a file"),
        ("fix", "", "did you mean"),
        ("check", "libtorch/share", "not a libtorch"),
    ],
)
def test_anything_else_is_bad_usage(tmp_path, command, given, cause):
    archive(tmp_path / "libtorch")
    result = run_envdoctor(command, "--libtorch", tmp_path / given)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("card", "driver", "nvcc", "title"),
    [
        (RTX_4090, "560.35.03", "12.4", None),
        (RTX_5090, "580.65.06", "12.4", "libtorch has no kernels"),
        (RTX_4090, "520.61.05", "12.4", "driver is too old"),
        (RTX_4090, "560.35.03", "10.2", "nvcc 10.2 is too old"),
    ],
)
def test_a_cuda_build_against_the_machine(tmp_path, no_torch, card, driver, nvcc, title):
    env = simulated_machine(tmp_path, [card], driver) | toolkit(tmp_path, nvcc)
    result = check_quickly(no_torch, "--libtorch", archive(tmp_path / "libtorch", "2.5.1+cu124"), env=env)
    assert problems(result) == result.ids("error") == [ID] * bool(title)
    assert not title or title in result.finding(ID)["title"]


def test_a_cpu_build_for_a_target_gets_an_archive_to_download(tmp_path, no_torch):
    result = check_quickly(no_torch, "--libtorch", archive(tmp_path), "--target-gpu", "RTX 5090")
    assert problems(result) == [ID]
    assert "/libtorch/cu128/libtorch-cxx11-abi-shared-with-deps-2.7" in result.finding(ID)["fixes"][0]["commands"][0]


@pytest.mark.parametrize(("standard", "errors"), [(17, []), (20, [ID])])
def test_the_standard_against_the_compiler(tmp_path, no_torch, standard, errors):
    compiler = tmp_path / "g++"
    compiler.write_text(
        "#!/bin/sh\ng++ \"$@\" 2>&1 | sed -E 's/(__GNUC__ )[0-9]+/\\19/; s/[0-9]+\\.[0-9]+\\.[0-9]+/9.4.0/g'\n"
    )
    compiler.chmod(0o755)
    result = check_quickly(no_torch, "--libtorch", archive(tmp_path / "lt", standard=standard), env={"CXX": compiler})
    assert result.ids("error") == errors


def test_the_other_abi(tmp_path, no_torch):
    result = check_quickly(no_torch, "--libtorch", archive(tmp_path), env=OLD_ABI_FLAG)
    assert result.ids("error") == [ID]
    assert "C++ ABI" in result.finding(ID)["title"]


@pytest.mark.parametrize(("version", "errors"), [("2.5.1+cpu", []), ("2.4.0+cpu", [ID])])
def test_another_libtorch_comes_first(tmp_path, no_torch, version, errors):
    env = {"LD_LIBRARY_PATH": archive(tmp_path / "other", version) / "lib"}
    assert check_quickly(no_torch, "--libtorch", archive(tmp_path / "meant"), env=env).ids("error") == errors


@pytest.mark.slow
def test_a_libtorch_that_shadows_the_wheel_is_one_finding(tmp_path):
    stray = archive(tmp_path / "libtorch")
    env = {"LD_LIBRARY_PATH": stray / "lib"}
    # The CPU wheel has a RUNPATH, which LD_LIBRARY_PATH overrides. PyPI's CUDA wheel has an RPATH, which it does not.
    imported = subprocess.run([sys.executable, "-c", "import torch"], env=clean_environment(env), capture_output=True)
    arguments = ("check", "--quick", "--format", "json", "--libtorch")
    errors = [run_envdoctor(*arguments, given, env=env).ids("error") for given in (stray, WHEEL)]
    # Where the import survives, only a C++ program that is linked to the wheel gets the stray one.
    assert errors == ([["library-shadowed"]] * 2 if imported.returncode else [[], [ID]])


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize(("env", "errors", "state"), [({}, [], "works"), (OLD_ABI_FLAG, [ID], "broken")])
def test_deep_builds_and_runs_a_program(no_torch, env, errors, state):
    arguments = ("--deep", "--python", no_torch.python, "--libtorch", WHEEL, "--format", "json")
    result = run_envdoctor("check", *arguments, env=env)
    build = result.json["capabilities"]["build"]
    assert (result.ids("error"), build["state"], build["basis"]) == (errors, state, "observed")
