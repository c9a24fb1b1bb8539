"""The command on a miniature torch that really loads its libraries, so that each verdict can be held against it."""

import os
import subprocess
import sysconfig

import pytest

from support.cli import check_quickly, clean_environment
from support.environments import fake_environment
from support.shared_libraries import build_library

MODULE = "_C" + sysconfig.get_config_var("EXT_SUFFIX")
RPATH = ":".join(f"$ORIGIN/../../nvidia/{name}/lib" for name in ("cusparse", "nccl", "cudnn", "cuda_runtime"))
INIT = """
import ctypes, glob, os
HERE = os.path.dirname(__file__)

def _preload_cuda_deps(lib_folder, lib_name):
    ctypes.CDLL(glob.glob(f"{HERE}/../nvidia/{lib_folder}/lib/{lib_name}")[0])

def _load_global_deps():
    ctypes.CDLL(f"{HERE}/lib/libtorch_global_deps.so", mode=ctypes.RTLD_GLOBAL)
    #PRELOAD

_load_global_deps()
ctypes.CDLL(glob.glob(f"{HERE}/_C.*")[0])
"""
PRELOAD = """try:
        _maps = open("/proc/self/maps").read()
        if "nvidia/cuda_runtime/lib/libcudart.so" not in _maps:
            return
        _preload_cuda_deps("nvjitlink", "libnvJitLink.so.*[0-9]")
    except Exception:
        pass"""
PINS = {"nccl": "2.21.5", "nvjitlink": "12.4.127", "cusparse": "12.3.1", "cudnn": "9.5.1", "cuda_runtime": "12.4.127"}
CUDNN_PARTS = [f"libcudnn_{part}.so.9" for part in ("graph", "ops", "cnn", "adv")]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")

    def build(path, *arguments, **options):
        return build_library(folder / path, *arguments, **options)

    jit = build("nvjitlink/libnvJitLink.so.12", versions={"libnvJitLink.so.12": ["jit_12_1", "jit_12_4"]})
    sparse = build("cusparse/libcusparse.so.12", [], ["jit_12_4"], [jit], runpath="$ORIGIN/../../nvjitlink/lib")
    nccl = build("nccl/libnccl.so.2", ["ncclInit", "ncclCommRegister"])
    cudnn = build("cudnn/libcudnn.so.9", runpath="$ORIGIN")
    graph = build(f"cudnn/{CUDNN_PARTS[0]}", ["graph_new"])
    for name in CUDNN_PARTS[1:]:
        build(f"cudnn/{name}", [], ["graph_new"], [graph], runpath="$ORIGIN")
    build("torch/lib/libtorch_global_deps.so", needs=[build("cuda_runtime/libcudart.so.12")], rpath=RPATH)
    cuda = build("torch/lib/libtorch_cuda.so", [], ["ncclCommRegister"], [sparse, nccl, cudnn], rpath=RPATH)
    build(f"torch/{MODULE}", needs=[cuda], rpath="$ORIGIN/lib")
    build("old-jit/libnvJitLink.so.12", versions={"libnvJitLink.so.12": ["jit_12_1"]})
    build("old-nccl/libnccl.so.2", ["ncclInit"])
    build(f"old-graph/{CUDNN_PARTS[0]}", ["graph_old"])
    return folder


def wheel(name):
    return f"nvidia-{name.replace('_', '-')}-cu12"


def add_wheel(environment, name, version, source):
    files = {f"nvidia/{name}/lib/{file.name}": file.read_bytes() for file in source.iterdir()}
    environment.add(wheel(name), version, files=files)


def miniature(folder, built, preloads=False, **instead):
    """`instead` gives wheels another version and folder of libraries, or None to leave them out."""
    files = {str(file.relative_to(built)): file.read_bytes() for file in built.glob("torch/**/*.so")}
    requires = [f"{wheel(name)}=={version}" for name, version in PINS.items()]
    init = INIT.replace("#PRELOAD", PRELOAD * preloads)
    environment = fake_environment(folder, files=files, requires=requires, init=init)
    for name, choice in ({name: (version, name) for name, version in PINS.items()} | instead).items():
        if choice:
            add_wheel(environment, name, choice[0], built / choice[1])
    return environment


def imports(environment, env=None):
    command = [environment.python, "-c", "import torch"]
    return subprocess.run(command, env=clean_environment(env), capture_output=True).returncode == 0


def only_error(environment, finding_id, env=None, target=()):
    result = check_quickly(environment, *target, env=env)
    assert not imports(environment, env)
    assert result.ids("error") == [finding_id]
    return result.finding(finding_id)


def commands(finding):
    return [command for fix in finding["fixes"] for command in fix["commands"]]


def assert_sound(environment, env=None):
    assert imports(environment, env)
    result = check_quickly(environment, env=env)
    assert result.ids("error") == []
    return result


def test_a_stray_copy_that_rpath_outranks_is_no_fault(tmp_path, built):
    result = assert_sound(miniature(tmp_path, built), {"LD_LIBRARY_PATH": built / "old-nccl"})
    nccl = next(each for each in result.json["snapshot"]["loading"]["libraries"] if each["name"] == "libnccl.so.2")
    assert (nccl["version"], nccl["route"], nccl["owners"]) == ("2.21.5", "RPATH", ["nvidia-nccl-cu12"])


def test_a_stray_copy_that_torch_forestalls_is_no_fault(tmp_path, built):
    assert_sound(miniature(tmp_path, built, preloads=True), {"LD_LIBRARY_PATH": built / "old-jit"})


@pytest.mark.any_gpu
def test_every_cure_for_a_stray_copy_works(tmp_path, built):
    environment = miniature(tmp_path, built)
    target = ("--target-gpu", "sm_80", "--target-driver", "560")
    finding = only_error(environment, "library-shadowed", {"LD_LIBRARY_PATH": f"/keep:{built}/old-jit"}, target)
    assert "jit_12_4" in finding["evidence"][0]
    values = [command.partition("=")[2] for command in commands(finding)]
    assert values == ["/keep", f"{environment.site}/nvidia/nvjitlink/lib:/keep:{built}/old-jit"]
    assert all(imports(environment, {"LD_LIBRARY_PATH": value}) for value in values)


def test_the_drivers_folder_is_never_taken_off_the_path(tmp_path, built):
    stray = tmp_path / "stray"
    stray.mkdir()
    (stray / "libcuda.so.1").touch()
    (stray / "libnvJitLink.so.12").symlink_to(built / "old-jit/libnvJitLink.so.12")
    [command] = commands(only_error(miniature(tmp_path, built), "library-shadowed", {"LD_LIBRARY_PATH": stray}))
    assert str(stray) in command.split(":")[1:]


def test_a_preloaded_copy_is_named(tmp_path, built):
    env = {"LD_PRELOAD": built / "old-nccl/libnccl.so.2"}
    assert commands(only_error(miniature(tmp_path, built), "library-shadowed", env)) == ["unset LD_PRELOAD"]


@pytest.mark.parametrize(("version", "errors"), [("2.1.0+cpu", ["library-shadowed"]), ("2.5.1+cu124", [])])
def test_another_release_of_libtorch_on_the_path_is_named(tmp_path, built, version, errors):
    environment, archive = miniature(tmp_path, built), tmp_path / "libtorch"
    build_library(
        environment.site / "torch" / MODULE, needs=[built / "torch/lib/libtorch_cuda.so"], runpath="$ORIGIN/lib"
    )
    build_library(archive / "lib/libtorch_cuda.so")
    (archive / "build-version").write_text(f"{version}\n")
    assert check_quickly(environment, env={"LD_LIBRARY_PATH": archive / "lib"}).ids("error") == errors


def test_a_violated_pin_is_an_error_only_if_it_breaks(tmp_path, built):
    broken = miniature(tmp_path / "broken", built, nccl=("2.18.1", "old-nccl"))
    assert commands(only_error(broken, "requirement-unmet"))[0].endswith(" nvidia-nccl-cu12==2.21.5")
    working = miniature(tmp_path / "working", built, nccl=("2.27.3", "nccl"))
    assert "requirement-unmet" in assert_sound(working).ids("warning")


def test_absent_wheels_are_one_finding_that_installs_them_all(tmp_path, built):
    finding = only_error(miniature(tmp_path, built, cuda_runtime=None, nccl=None), "library-missing")
    assert commands(finding)[0].endswith(" nvidia-cuda-runtime-cu12==12.4.127 nvidia-nccl-cu12==2.21.5")


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: os.truncate(path, 100)], ids=["gone", "truncated"])
def test_a_spoiled_file_is_one_error_that_reinstalls_its_wheel(tmp_path, built, spoil):
    environment = miniature(tmp_path, built)
    spoil(environment.site / "nvidia/nccl/lib/libnccl.so.2")
    [command] = commands(only_error(environment, "install-damaged"))
    assert command.endswith("reinstall --no-deps nvidia-nccl-cu12==2.21.5")


@pytest.mark.any_gpu
def test_a_stray_part_of_cudnn_fails_only_where_there_is_a_gpu(tmp_path, built):
    environment, env = miniature(tmp_path, built), {"LD_LIBRARY_PATH": built / "old-graph"}
    assert imports(environment, env)
    finding = check_quickly(environment, "--target-gpu", "sm_80", env=env).finding("library-shadowed")
    assert (finding["severity"], commands(finding)[0]) == ("error", "unset LD_LIBRARY_PATH")
    assert "convolutions" in finding["title"]


@pytest.mark.parametrize(("version", "severities"), [("9.1.0", ["error"]), ("9.5.1", []), ("9.8.0", ["warning"])])
def test_a_whole_other_cudnn_is_judged_by_its_release(tmp_path, built, version, severities):
    other = fake_environment(tmp_path, torch=None, name="other")
    add_wheel(other, "cudnn", version, built / "cudnn")
    env = {"LD_LIBRARY_PATH": other.site / "nvidia/cudnn/lib"}
    findings = check_quickly(miniature(tmp_path, built), "--target-gpu", "sm_80", env=env).json["findings"]
    assert [finding["severity"] for finding in findings if finding["id"] == "library-shadowed"] == severities


@pytest.mark.parametrize(
    ("library", "version", "finding_id"),
    [("libm.so.6", "GLIBC_2.99", "glibc-too-old"), ("libstdc++.so.6", "GLIBCXX_3.4.99", "libstdcxx-too-old")],
)
def test_a_runtime_from_the_future_is_named(tmp_path, built, library, version, finding_id):
    future = build_library(tmp_path / "future" / library, versions={version: ["novelty"]})
    build_library(tmp_path / "new/libnccl.so.2", ["ncclCommRegister"], ["novelty"], [future])
    finding = only_error(miniature(tmp_path, built, nccl=("2.21.5", tmp_path / "new")), finding_id)
    assert version in finding["evidence"][0]


def test_a_simulated_machine_has_its_own_loader_configuration(tmp_path, built):
    (tmp_path / "machine/etc").mkdir(parents=True)
    (tmp_path / "machine/etc/ld.so.preload").write_text(str(built / "old-nccl/libnccl.so.2"))
    result = check_quickly(miniature(tmp_path, built), env={"ENVDOCTOR_SYSROOT": tmp_path / "machine"})
    assert result.ids("error") == ["library-shadowed"]
