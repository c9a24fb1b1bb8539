"""Rarer wordings of each cause, and text that only resembles one."""

import pytest

from envdoctor.signatures import scan
from support.messages import SITE, findings


def traceback(*files):
    return "Traceback (most recent call last):\n" + "".join(f'  File "{file}", line 3, in <module>\n' for file in files)


def verdicts(text):
    return [(finding.id, finding.severity) for finding in findings(text)]


ERRORS = [
    ("python-unsupported", f'  File "{SITE}/a/b.py", line 3\n    match x:\n    ^\nSyntaxError: invalid syntax'),
    ("package-mismatch", "RuntimeError: Failed to import peft.a because of it:\ncannot import name 'x' from 'yaml'"),
    ("fabric-manager", "h:1:2 [0] transport/nvls.cc:90 NCCL WARN Cuda failure 1 'invalid argument'"),
    ("gpu-arch-unsupported", "h:1:2 [0] enqueue.cc:9 NCCL WARN Cuda failure 'named symbol not found'"),
    ("gpu-arch-unsupported", "ValueError: Unsupported CUDA architecture: sm70"),
    ("gpu-arch-unsupported", "RuntimeError: Expected is_sm80 || is_sm90 to be true, but got false."),
    ("gpu-not-exposed", "RuntimeError: Failed to infer device type"),
    ("driver-too-old", "requirement error: unsatisfied condition: cuda >= 12.6"),
    ("triton-gpu-too-old", "RuntimeError: CUDA: Error- invalid ptx"),
    ("triton-ptxas-arch", "Command '['ptxas', '--gpu-name=sm_100a', 'k.ptx']' returned non-zero exit status 255."),
    ("package-shadowed", "AttributeError: module 'triton' has no attribute 'jit'"),
    ("package-conflict", "ModuleNotFoundError: No module named 'triton.runtime'"),
    ("package-shadowed", traceback("/project/queue.py") + "    import torch\nAttributeError: x"),
    ("package-shadowed", traceback("torch/__init__.py") + "    from torch._C import *\nImportError: x"),
    ("install-damaged", "_C._initExtension(path)\nAttributeError: module 'torch' has no attribute 'NewStorage'"),
    ("library-missing", traceback(f"{SITE}/torch/a.py") + "OSError: libmpi_cxx.so.20: cannot open shared object file"),
    ("library-missing", "ImportError: librocm_sysdeps_z.so.1: cannot open shared object file"),
    ("libstdcxx-too-old", "libtorch.so: undefined reference to `std::thread::join()@GLIBCXX_3.4.22'"),
    ("libtorch-mismatch", 'Undefined symbols for architecture arm64:\n  "at::ones(long)", referenced from:'),
    ("xla-version-mismatch", traceback(f"{SITE}/torch_xla/a.py") + "libtorch_cpu.so: cannot open shared object file"),
    ("torch-cpu-build", "Could not run 'aten::empty_strided' with arguments from the 'CUDA' backend."),
    ("torch-companion-mismatch", "AttributeError: module 'torch.library' has no attribute 'register_fake'"),
    ("requirement-unmet", "fast>=2 is required for a normal functioning of this module, but found fast==1.4."),
    ("xla-runtime", "RuntimeError: client.cc:10 : Check failed: tpu_status.ok()"),
    ("xla-version-mismatch", "F tpu_library_init_fns.inc:9] TpuExecutor_New not available in this library."),
    ("extension-abi", "RuntimeError: No such operator fastops::attend"),
    ("extension-abi", "Detected that PyTorch and torch_cluster were compiled with different CUDA versions."),
    ("toolkit-missing", "NameError: name 'bare_metal_version' is not defined"),
    ("numpy-abi", "RuntimeError: Could not infer dtype of numpy.uint8"),
    ("toolkit-missing", "RuntimeError: Fastops is not compiled with GPU support"),
    ("host-compiler", "mathcalls.h(9): error: exception specification is incompatible with that of previous function"),
    ("torch-cpu-build", "RuntimeError: CUDA is not available on this machine"),
    ("gpu-not-exposed", "root@0123456789ab:/app# python a.py\nAssertionError: No GPU found"),
    ("glibc-too-old", "ImportError: /lib/libc.so.6: version `GLIBC_2.38'"),
    ("extension-abi", traceback(f"{SITE}/natten/a.py") + "ImportError: DLL load failed while importing _ops"),
    ("library-missing", "Invalid handle. Cannot load symbol cudnnCreate"),
    ("xla-version-mismatch", "ERROR: Unknown command line flag 'xla_fast_mode'"),
    ("rocm-gfx-unsupported", 'rocblaslt error: Could not load "TensileLibrary_lazy_gfx1012.dat"'),
    ("shm-too-small", "Bus error\nshm  64M  64M  0 100% /dev/shm"),
    ("triton-build-tools", r"C:\Temp\tmpab12cd34\main.c(7): fatal error C1083: windows.h"),
    ("package-shadowed", traceback(f"{SITE}/torch/a.py") + "    import triton\n" + traceback("/w/triton.py")[35:]),
    ("install-damaged", "No module named 'torch.futures'"),
]
IMPORTING = traceback("run.py") + "    import {0}\n" + f'  File "{SITE}/{{0}}/a.py", line 3, in <module>\n    setup()\n'
WARNINGS = [
    ("toolkit-missing", "OSError: could not locate the CUDA toolkit"),
    ("gpu-arch-unsupported", "ValueError: fastops needs a Hopper GPU"),
    ("rocm-gfx-unsupported", "RuntimeError: unsupported device gfx1010"),
    ("library-missing", "OSError: unable to load libfast.so.2"),
    ("driver-too-old", "RuntimeError:\nfastops requires driver version 570"),
    ("xla-version-mismatch", "ValueError: sharding requires torch_xla 2.6 or higher"),
    ("extension-abi", "ImportError: fastops was built for PyTorch 2.3"),
    ("install-damaged", IMPORTING.format("torch") + "AssertionError: twice"),
    ("torch-companion-mismatch", IMPORTING.format("torchaudio") + "TypeError: no such schema"),
    ("gpu-not-exposed", "Error: No GPU found"),
    ("requirement-unmet", "fastops 1.0 requires torch<2.4,>=2.1, but you have torch 2.6.0 which is incompatible."),
    (
        "triton-torch-mismatch",
        "torch 2.6.0 requires triton==3.2.0; a == 'b', but you have triton 3.1.0 which is incompatible.",
    ),
    ("library-shadowed", "RuntimeError: FIND was unable to find an engine to execute this computation"),
    ("python-unsupported", "def f(sizes: list[int]):\nTypeError: 'type' object is not subscriptable"),
    ("toolkit-mismatch", 'k.cu(4): error: identifier "__nv_fp8_e8m0" is undefined'),
    ("host-compiler", "nvcc -c k.cu\n/usr/include/c++/13/tuple:40:1: error: no return"),
]
QUIET = [
    "fastops requires driver version 570",
    "ValueError: the device needs to be a name such as cuda:0",
    "RuntimeError: size mismatch ### Environment: Python 3.11",
    IMPORTING.format("settings") + "KeyError: 'HOME'",
    "TPU platform is not available because: No module named 'libtpu'",
    "nvidia-fabricmanager.service failed\nNothing to do [NV_WARN_NOTHING_TO_DO]",
    "ncclSystemError: System call failed\nsocketStartConnect: Connect to 10.0.0.2 failed",
    "CUDA is not available, using the CPU",
    "Could not load library libnvrtc.so.12. Error: libnvrtc.so.12: cannot open shared object file",
    "RuntimeError: Could not infer dtype of numpy.object_",
    'k.cu(4): error: identifier "rows" is undefined',
    "Bus error\ntmpfs  126G  0  126G  0% /dev/shm",
    traceback(f"{SITE}/trainer/loop.py", "model.py") + "AttributeError: module 'torch.nn' has no attribute 'Linar'",
]


@pytest.mark.parametrize(("cause", "text"), ERRORS)
def test_a_rarer_wording_gives_its_cause(cause, text):
    assert verdicts(text) == [(cause, "error")]


@pytest.mark.parametrize(("cause", "text"), WARNINGS)
def test_a_wording_with_innocent_readings_only_warns(cause, text):
    assert verdicts(text) == [(cause, "warning")]


@pytest.mark.parametrize("text", QUIET)
def test_a_lookalike_gives_nothing(text):
    assert verdicts(text) == []


def test_code_that_a_notebook_lists_around_the_failing_line_was_not_raised():
    listing = '    20     raise AssertionError("Torch not compiled with CUDA enabled")\n---> 21 torch._C._cuda_init()\n'
    assert verdicts(listing + "RuntimeError: Found no NVIDIA driver on your system.") == [("driver-missing", "error")]


def test_a_gist_gives_way_to_a_known_wording():
    text = "ValueError: fastops needs a Hopper GPU\n" + "step\n" * 100 + "Found no NVIDIA driver on your system"
    assert verdicts(text) == [("driver-missing", "error")]


def test_a_gist_is_quoted_without_the_programs_advice():
    (symptom,) = scan("ValueError: fastops is for a GPU. It needs Hopper or so. Run `pip install other`")[:1]
    assert symptom.text == "ValueError: fastops is for a GPU. It needs Hopper or so"
