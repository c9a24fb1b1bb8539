import pytest

from envdoctor.model.gpu import Gpu
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.signatures import scan
from support.messages import SITE, findings
from support.snapshots import doctor

C10 = "undefined symbol: _ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system."
HIP = "RuntimeError: HIP error: invalid device function"
CU124 = Torch("2.5.1+cu124", "cuda", "12.4")


def frame(package):
    return f'Traceback (most recent call last):\n  File "{SITE}/{package}/__init__.py", line 3, in <module>\n'


CAUSES = [
    ("python-unsupported", "RuntimeError: Dynamo is not supported on Python 3.12+"),
    ("torch-missing", "ModuleNotFoundError: No module named 'torch'"),
    ("torch-cpu-build", "AssertionError: Torch not compiled with CUDA enabled"),
    ("torch-wrong-vendor", f"My card is a Radeon RX 7600.\n{NO_DRIVER}"),
    ("torch-companion-mismatch", "RuntimeError: operator torchvision::nms does not exist"),
    ("torch-companion-mismatch", f"OSError: {SITE}/torchaudio/lib/libtorchaudio.so: {C10}"),
    (
        "torch-companion-mismatch",
        frame("torchaudio") + "OSError: [WinError 127] The specified procedure could not be found",
    ),
    ("extension-abi", f"ImportError: {SITE}/flash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so: {C10}"),
    ("extension-abi", "ImportError: DLL load failed while importing flash_attn_2_cuda: The specified module could"),
    ("numpy-abi", "UserWarning: Failed to initialize NumPy: _ARRAY_API not found"),
    ("requirement-unmet", f"ImportError: {SITE}/torch/lib/libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent"),
    ("package-mismatch", frame("peft") + "AttributeError: module 'torch' has no attribute 'float8_e4m3fn'"),
    ("package-conflict", "ImportError: cannot import name 'get_cache_invalidating_env_vars' from 'triton._C'"),
    ("package-shadowed", "ModuleNotFoundError: No module named 'torch.nn'; 'torch' is not a package"),
    ("package-shadowed", "import torch\nImportError: cannot import name 'Random' from 'random' (/project/random.py)"),
    ("package-shadowed", "AttributeError: module 'torch' has no attribute 'rand'"),
    ("install-damaged", "ImportError: cannot import name 'nn' from 'torch' (unknown location)"),
    ("install-damaged", f"OSError: {SITE}/torch/lib/libtorch_global_deps.so: cannot open shared object file"),
    ("library-missing", frame("torch") + "ImportError: libcudnn.so.9: cannot open shared object file"),
    ("library-missing", r'OSError: [WinError 126] Error loading "C:\v\Lib\site-packages\torch\lib\fbgemm.dll" or'),
    ("library-shadowed", f"{SITE}/nvidia/cusparse/lib/libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1"),
    ("glibc-too-old", f"ImportError: /lib64/libm.so.6: version `GLIBC_2.29' not found (required by {SITE}/a/b.so)"),
    ("libstdcxx-too-old", "ImportError: /c/lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found (required by x)"),
    ("executable-stack", "ImportError: libfast.so.4: cannot enable executable stack as shared object requires"),
    ("triton-ptx-version", "ptxas fatal : Unsupported .version 8.6; current version is '8.5'"),
    ("triton-ptxas-arch", "PTXASError: ptxas fatal : Value 'sm_121a' is not defined for option 'gpu-name'"),
    ("triton-torch-mismatch", "ImportError: cannot import name 'triton_key' from 'triton.compiler.compiler'"),
    ("triton-missing", "RuntimeError: Cannot find a working triton installation."),
    ("triton-gpu-too-old", "Found Tesla P4 which is too old to be supported by the triton GPU compiler"),
    ("triton-build-tools", "/usr/bin/ld: cannot find -lcuda: No such file or directory"),
    ("driver-missing", NO_DRIVER),
    ("driver-too-old", "RuntimeError: The NVIDIA driver on your system is too old (found version 11040)."),
    ("driver-ptx-too-new", "CUDA error: the provided PTX was compiled with an unsupported toolchain."),
    ("driver-library-mismatch", f"{NO_DRIVER}\nFailed to initialize NVML: Driver/library version mismatch"),
    ("gpu-not-exposed", 'docker: could not select device driver "" with capabilities: [[gpu]].'),
    ("gpu-arch-unsupported", NO_IMAGE),
    ("fabric-manager", "Error 802: system not yet initialized\nRuntimeError: CUDA driver initialization failed"),
    ("toolkit-missing", "OSError: CUDA_HOME environment variable is not set."),
    ("toolkit-mismatch", "nvcc fatal   : Unsupported gpu architecture 'compute_89'"),
    ("host-compiler", "#error -- unsupported GNU version! gcc versions later than 12 are not supported!"),
    ("rocm-gfx-unsupported", HIP),
    ("rocm-gfx-override", f"Name: gfx90a\nexport HSA_OVERRIDE_GFX_VERSION=10.3.0\n{HIP}"),
    ("rocm-permissions", "Unable to open /dev/kfd read-write: Permission denied"),
    ("rocm-igpu", f"Name: gfx1100\nName: gfx1036\n{HIP}"),
    ("rocm-version-mismatch", "ImportError: libamdhip64.so: version `hip_6.0' not found (required by /o/a.so)"),
    ("neuron-version-mismatch", "NEFF version mismatch supported: 1.1 received: 2.0"),
    ("neuron-driver", "ERROR NRT:nrt_init Unable to determine Neuron Driver version."),
    ("neuron-placeholder", "ImportError: WRONG PACKAGE. Please install the package from Neuron Repository"),
    ("neuron-wrong-chip", "ERROR NMGR: NEFF arch: v3, instance arch: v2"),
    ("xla-version-mismatch", f"ImportError: {SITE}/_XLAC.cpython-312-x86_64-linux-gnu.so: {C10}"),
    ("xla-runtime", "RuntimeError: $PJRT_DEVICE is not set."),
    ("tensorrt-version-mismatch", "Serialization assertion failed. Version tag does not match."),
    ("libtorch-mismatch", f"./app: symbol lookup error: ./app: {C10}"),
    ("shm-too-small", "This might be caused by insufficient shared memory (shm)."),
]


@pytest.mark.parametrize(("cause", "text"), CAUSES)
def test_a_message_gives_one_error_with_its_cause_and_a_fix(cause, text):
    (finding,) = findings(text)
    assert (finding.id, finding.severity, finding.basis) == (cause, "error", "observed")
    assert finding.fixes


@pytest.mark.parametrize(
    "text",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x3 and 5x2)",
        "W dso_loader.cc:64] Could not load dynamic library 'a.so'; dlerror: a.so: cannot open shared object file",
        "NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file: No such file or directory",
        "A matching Triton is not available. Error caught was: No module named 'triton'",
        "UserWarning: Failed to load image Python extension: 'libjpeg.so.9: cannot open shared object file'",
        "Segmentation fault (core dumped)",
        "Is CUDA available: False",
    ],
)
def test_what_is_not_the_environment_is_recognised_and_gives_no_finding(text):
    assert scan(text)
    assert findings(text) == []


def test_a_caught_failure_is_a_warning_and_less_beside_the_programs_own_failure():
    caught = f"UserWarning: Failed to load image Python extension: '{SITE}/torchvision/image.so: {C10}'\n"
    assert [(f.id, f.severity) for f in findings(caught)] == [("torch-companion-mismatch", "warning")]
    assert findings(caught + "RuntimeError: CUDA error: device-side assert triggered") == []


def test_a_message_confirms_the_finding_from_versions_which_has_the_pin():
    nvidia = Nvidia("570.86.10", (Gpu("NVIDIA GeForce RTX 5090", arch="sm_120"),), gpus_source="nvidia-smi")
    (finding,) = findings(NO_IMAGE, torch=CU124, nvidia=nvidia)
    assert (finding.id, finding.basis) == ("gpu-arch-unsupported", "observed")
    assert "+cu128" in finding.fixes[0].commands[-1]


def test_the_gpu_that_torchs_own_warning_names_is_enough_for_a_pin():
    warning = (
        "NVIDIA GeForce RTX 5080 with CUDA capability sm_120 is not compatible with the current PyTorch installation.\n"
        "The current PyTorch install supports CUDA capabilities sm_50 sm_60 sm_90."
    )
    (finding,) = findings(warning, torch=CU124)
    assert "torch 2.5.1+cu124 was built for sm_50 sm_60 sm_90" in finding.evidence
    assert "+cu128" in finding.fixes[0].commands[-1]


def test_open_causes_are_ranked_and_facts_rule_them_out():
    (open_,) = findings(NO_DRIVER)
    assert any("less likely: gpu-not-exposed" in line for line in open_.evidence)
    assert any(line.startswith("to decide") for line in open_.evidence)
    nvidia = Nvidia("560.35.03", (Gpu("NVIDIA A100", arch="sm_80"),))
    assert [f.id for f in findings(NO_DRIVER, torch=CU124, nvidia=nvidia)] == ["gpu-not-exposed"]


def test_independent_faults_are_all_reported():
    text = "Failed to find C compiler.\nRuntimeError: operator torchvision::nms does not exist"
    assert [finding.id for finding in findings(text)] == ["torch-companion-mismatch", "triton-build-tools"]


@pytest.mark.parametrize(
    ("error", "cause"),
    [("OSError: libnuma.so.1: cannot open shared object file", "library-missing"), ("?", "smoke-failed")],
)
def test_a_smoke_failure_that_no_check_foresaw_is_read_by_its_message(error, cause):
    failure = SmokeResult("import", "torch", "import", "failed", error)
    report = doctor().report(Snapshot(torch=CU124, smoke=(failure,)))
    assert [finding.id for finding in report.findings if finding.severity == "error"] == [cause]


@pytest.mark.parametrize(
    ("system", "is_behind"), [(System("windows"), True), (System("linux", wsl=True), True), (System("linux"), False)]
)
def test_a_driver_is_held_to_the_numbers_of_its_own_system(system, is_behind):
    """CUDA 12.4 came with 550.54.14 on Linux, and with 551.61 on Windows."""
    nvidia = Nvidia("551.23", (Gpu("NVIDIA GeForce RTX 4090", arch="sm_89"),))
    (finding,) = findings("CUDA error: cudaErrorUnsupportedPtxVersion", torch=CU124, nvidia=nvidia, system=system)
    assert finding.fixes[0].summary.startswith("install NVIDIA driver 580") == is_behind


@pytest.mark.parametrize(("package", "symbol"), [("lxml", "xmlSchematronValidateDoc"), ("jaxlib", "_PyGen_Send")])
def test_advice_for_a_package_without_torch_says_nothing_of_torch(package, symbol):
    [finding] = findings(f"ImportError: {SITE}/{package}/etree.so: undefined symbol: {symbol}")
    assert package in finding.fixes[0].summary
    assert "torch" not in finding.fixes[0].summary
