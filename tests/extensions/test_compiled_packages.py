"""The real command, on small compiled libraries that are laid out and linked as torch and its extensions are."""

import json
import subprocess
import sysconfig

import pytest

from support.cli import check_quickly
from support.environments import fake_environment

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
REGISTER = "_ZN5torch7Library5_implEPKc"
OLD_ABI = "_ZN3c106DeviceC1ERKSs"
NEW_ABI = "_ZN3c106DeviceC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
LATER = "_ZNK3c1011StorageImpl27throw_data_ptr_access_errorEv"
STABLE = "aoti_torch_get_dim"
NUMPY_1, NUMPY_2 = "numpy.core._multiarray_umath", "numpy._core._multiarray_umath"
OUR_IDS = ("torch-companion-mismatch", "extension-abi", "numpy-abi", "library-missing")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder, built = tmp_path_factory.mktemp("libraries"), {}

    def build(defines=(), uses=(), needs=(), soname=None, text="", flags=()):
        key = (defines, uses, needs, soname, text, flags)
        if key not in built:
            for name in needs:
                (folder / name).write_bytes(build(soname=name))
            source = "".join(f"void {name}(void) {{}}" for name in defines) + "".join(f"void {n}(void);" for n in uses)
            source += f'const char *text = "{text}"; void run(void) {{ {"".join(f"{name}();" for name in uses)} }}'
            linking = ["-Wl,--no-as-needed,-rpath,$ORIGIN", *(f"-l:{name}" for name in needs), *flags]
            linking += [f"-Wl,-soname,{soname}"] if soname else []
            command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "out", "-L.", *linking]
            subprocess.run(command, input=source, text=True, cwd=folder, check=True)
            built[key] = (folder / "out").read_bytes()
        return built[key]

    return build


@pytest.fixture
def environment(tmp_path, library):
    def create(torch="2.5.1+cu124", numpy=NUMPY_2):
        names = ("libc10.so", "libc10_cuda.so", "libcudart.so.12") if "+cu" in torch else ("libc10.so",)
        files = {f"torch/lib/{name}": library(soname=name) for name in names}
        files["torch/lib/libc10.so"] = library((REGISTER, OLD_ABI, STABLE), soname="libc10.so")
        files["torch/lib/libtorch_python.so"] = library(text=numpy)
        files["torch/lib/libtorch_global_deps.so"] = library(needs=names)
        files[f"torch/_C{SUFFIX}"] = library()
        files["torch/share/cmake/Torch/TorchConfig.cmake"] = "-D_GLIBCXX_USE_CXX11_ABI=0"
        return fake_environment(tmp_path, torch, files=files)

    return create


@pytest.fixture
def extension(library):
    return lambda *uses, needs=(), **options: library(uses=uses, needs=("libc10.so", *needs), **options)


def findings(env, /, *arguments, **options):
    report = check_quickly(env, *arguments, **options).json
    assert not report.get("crashes")
    return [finding for finding in report["findings"] if finding["id"] in OUR_IDS]


def titles(env, /, *arguments, **options):
    return sorted(f"{each['severity']}: {each['title']}" for each in findings(env, *arguments, **options))


@pytest.mark.any_gpu
def test_version_variant_and_abi_are_told_apart_in_packages_that_no_table_knows(environment, extension):
    env = environment()
    env.add("later", "1.0", files={"later/_C.so": extension(LATER)})
    env.add("future", "1.0", files={"future/ops.so": extension(REGISTER, needs=("libcudart.so.99",))})
    env.add("rocm", "1.0", files={f"rocm_kernels{SUFFIX}": extension(REGISTER, needs=("libc10_hip.so",))})
    env.add("strings", "1.0", files={"strings/_C.so": extension(NEW_ABI)})
    env.add("driven", "1.0", files={"driven/_C.so": extension(LATER, "cuLaunch", needs=("libcuda.so.1",))})
    assert titles(env) == [
        "error: driven 1.0 will not load: it is built for another torch",
        "error: future 1.0 will not load: it is built for CUDA 99",
        "error: later 1.0 will not load: it is built for another torch",
        "error: rocm 1.0 will not load: it is built for ROCm",
        "error: strings 1.0 will not load: it is built for the other C++ ABI",
    ]


def test_what_works_raises_no_alarm(environment, extension):
    env, good, bad = environment(), extension(REGISTER, OLD_ABI), extension(LATER)
    env.add("torchvision", "0.20.0", ["torch==2.5.0"], {"torchvision/_C.so": good, "torchvision/image.so": bad})
    sox = extension(needs=("libsox.so",))
    env.add("torchaudio", "2.5.1", files={"torchaudio/lib/libtorchaudio.so": good, "torchaudio/lib/_sox.so": sox})
    env.add("stable", "1.0+pt24cu121", files={"stable/_C.so": extension(STABLE)})
    env.add("driven", "1.0", files={"driven/_C.so": extension(REGISTER, "cuLaunch", needs=("libcuda.so.1",))})
    env.add("several", "1.0", files={"several/ops_25.so": good, "several/ops_26.so": bad})
    env.add("old", "1.0", files={"old/_C.cpython-37m-x86_64-linux-gnu.so": bad, "old/junk.so": b"\x7fELF"})
    second = extension(needs=("libfirst.so",))
    env.add("chain", "1.0", files={"chain/_C.so": second, "chain/lib/libfirst.so": extension(soname="libfirst.so")})
    env.add("rebuilt", "1.0", ["torch==2.4.0"], {"rebuilt/_C.so": good})
    assert titles(env) == []


def test_silent_breaks_are_read_from_what_the_package_says(environment, extension):
    env, kernels = environment(), extension(REGISTER)
    env.add("torchvision", "0.19.1", ["torch==2.4.1"], {"torchvision/_C.so": kernels})
    built = json.dumps({"version": {"torch": "2.4.0+cu121"}})
    env.add("xformers", "0.0.27.post2", files={"xformers/_C.so": kernels, "xformers/cpp_lib.json": built})
    env.add("torch-scatter", "2.1.2+pt23cu121", files={"torch_scatter/_scatter_cuda.so": kernels})
    env.add("vllm", "0.8.0", ["torch==2.6.0"], {"vllm/_C.abi3.so": kernels})
    info = env.add("flash-attn", "2.6.3", files={f"flash_attn_2_cuda{SUFFIX}": extension(OLD_ABI)})
    wheel = "https://example.org/flash_attn-2.6.3%2Bcu123torch2.4cxx11abiFALSE-cp311-cp311-linux_x86_64.whl"
    (info / "direct_url.json").write_text(json.dumps({"url": wheel}))
    assert titles(env) == [
        "error: torch-scatter 2.1.2+pt23cu121 will not work: it is built for torch 2.3",
        "error: torchvision 0.19.1 will not work: it is built for torch 2.4.1",
        "error: xformers 0.0.27.post2 will not work: it is built for torch 2.4.0",
        "warning: flash-attn 2.6.3 may misbehave: it is built for torch 2.4",
        "warning: vllm 0.8.0 may misbehave: it is built for torch 2.6.0",
    ]


@pytest.mark.parametrize(("wording", "count"), [("versions", 1), ("major versions", 0)])
def test_the_cuda_check_is_as_strict_as_the_installed_source(environment, extension, wording, count):
    env = environment()
    files = {
        "torchaudio/lib/libtorchaudio.so": extension(REGISTER, needs=("libcudart.so.12",)),
        "torchaudio/version.py": "__version__ = '2.5.1+cu121'",
        "torchaudio/_extension/utils.py": f"'were compiled with different CUDA {wording}.'",
    }
    env.add("torchaudio", "2.5.1", ["torch==2.5.1"], files)
    assert titles(env) == ["error: torchaudio 2.5.1 will not load: it is built for CUDA 12.1"] * count


def test_a_cpu_torchvision_matters_only_with_a_gpu(environment, extension):
    env = environment()
    env.add("torchvision", "0.20.1+cpu", files={"torchvision/_C.so": extension(REGISTER)})
    [finding] = findings(env, "--target-gpu", "sm_80")
    assert "will fail on the GPU" in finding["title"]
    assert "torchvision==0.20.1" in finding["fixes"][0]["commands"][0]


def test_a_package_that_carries_on_without_its_kernels_is_no_error(environment, extension):
    env = environment("2.5.1+cpu")
    init = "try:\n    from . import _C\nexcept ImportError:\n    pass\n"
    for name, kernels in (("gpu", extension(needs=("libc10_cuda.so",))), ("later", extension(LATER))):
        env.add(name, "1.0", files={f"{name}/_C.so": kernels, f"{name}/__init__.py": init})
    assert [title.partition(" 1.0")[0] for title in titles(env)] == ["info: gpu", "warning: later"]


def test_editable_and_conda_installs_are_found(environment, extension, tmp_path):
    env, checkout = environment(), tmp_path / "my checkout"
    (checkout / "src/mine/ops").mkdir(parents=True)
    (checkout / "src/mine/ops/_C.so").write_bytes(extension(LATER))
    info = env.add("mine", "0.1", ["torch"], {"__editable__.mine-0.1.pth": f"{checkout}/src"})
    (info / "direct_url.json").write_text(json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": True}}))
    env.add("torch-scatter", "2.1.2", files={"torch_scatter/_scatter_cpu.so": extension(REGISTER)}, installer="conda")
    (env.prefix / "conda-meta").mkdir()
    record = json.dumps({"depends": ["pytorch >=2.4.1,<2.5.0a0"]})
    (env.prefix / "conda-meta/pytorch_scatter-2.1.2-cpu_0.json").write_text(record)
    assert titles(env) == [
        "error: mine 0.1 will not load: it is built for another torch",
        "error: torch-scatter 2.1.2 will not work: it is built for torch 2.4",
    ]


def test_extensions_are_not_blamed_when_torch_cannot_load(environment, extension):
    env = environment()
    env.add("later", "1.0", files={"later/_C.so": extension(LATER)})
    (env.site / "torch/lib/libcudart.so.12").write_bytes(b"damaged")
    assert "extension-abi" not in check_quickly(env).ids()


def test_torchcodec_needs_one_of_its_ffmpegs(environment, extension, library, tmp_path):
    env = environment()
    files = {f"torchcodec/libtorchcodec{n}.so": extension(REGISTER, needs=(f"libavutil.so.90{n}",)) for n in (6, 7)}
    env.add("torchcodec", "0.1.1", files=files)
    assert titles(env) == ["error: torchcodec 0.1.1 cannot be imported: it finds no FFmpeg"]
    (tmp_path / "libavutil.so.906").write_bytes(library(soname="libavutil.so.906"))
    assert titles(env, env={"LD_LIBRARY_PATH": tmp_path}) == []


def test_bitsandbytes_needs_the_binary_that_it_will_pick(environment, library):
    env = environment()
    env.add("bitsandbytes", "0.42.0", files={f"bitsandbytes/libbitsandbytes_cuda{n}.so": library() for n in (118, 123)})
    [finding] = findings(env, "--target-gpu", "sm_80")
    assert (finding["severity"], finding["fixes"][0]["commands"]) == ("error", ["export BNB_CUDA_VERSION=123"])
    assert titles(env, env={"BNB_CUDA_VERSION": "123"}) == []


def test_faults_that_are_not_torchs_go_to_the_loaders_checks(environment, extension, library):
    env = environment()
    env.add("needy", "1.0", files={"needy/_C.so": extension(REGISTER, needs=("libelsewhere.so.3",))})
    env.add("ctranslate2", "4.4.0", files={f"ctranslate2/_ext{SUFFIX}": library(needs=("libgone.so.1",))})
    faults = check_quickly(env).json["snapshot"]["extensions"]["faults"]
    assert {(fault["package"], fault["kind"], fault["library"]) for fault in faults} == {
        ("needy", "not-found", "libelsewhere.so.3"),
        ("ctranslate2", "not-found", "libgone.so.1"),
    }


@pytest.mark.parametrize(
    ("torch", "built", "numpy", "ids"),
    [
        ("2.5.1+cpu", NUMPY_1, "2.1.0", ["numpy-abi"]),
        ("2.2.2+cpu", NUMPY_2, "2.1.0", []),
        ("2.5.1+cpu", NUMPY_2, "1.26.4", []),
    ],
)
def test_the_binary_says_which_numpy_torch_needs(environment, torch, built, numpy, ids):
    env = environment(torch, built)
    env.add("numpy", numpy)
    assert [finding["id"] for finding in findings(env)] == ids
