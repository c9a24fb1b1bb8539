"""Start-up banners, and failures that only the facts beside them explain."""

import pytest

from envdoctor.model.fact import known
from envdoctor.pasted import snapshot_of
from envdoctor.pasted.excerpt import excerpt_of
from envdoctor.signatures import KEYWORDS, scan
from support.snapshots import doctor, faults

BUILD = "Cuda compilation tools, release 11.6, V11.6.124\nRuntimeError: Error compiling objects for extension\n"
OLD_DRIVER = "torch 2.5.1+cu124\nGPU: NVIDIA A100\nDriver: 470.82.01\nCUDA available: "
FLASHINFER = "RuntimeError: FlashInfer requires GPUs with sm75 or higher\n"


def read(text):
    return snapshot_of(excerpt_of(iter([text]), KEYWORDS), doctor().matrix)


def findings(text):
    return faults(read(text))


@pytest.mark.parametrize(
    "text",
    [
        "Python-3.11.9 torch-2.5.1+cu124 CUDA:0 (NVIDIA GeForce RTX 4090, 24210MiB)",
        ">>> torch.__version__\n'2.5.1+cu124'\n>>> torch.cuda.get_device_name(0)\n'NVIDIA GeForce RTX 4090'",
        "- **PyTorch Version:** 2.5.1+cu124\n- **Name:** cuda:0 NVIDIA GeForce RTX 4090 : native",
        "NVIDIA GeForce RTX 4090\n$ python -c 'print(torch.__version__, torch.version.cuda)'\n2.5.1+cu124 12.4",
        "torch 2.5.1+cu124\n  Device 0: NVIDIA GeForce RTX 4090, compute capability 8.9, VMM: yes",
    ],
)
def test_a_banner_gives_torch_and_the_gpu(text):
    snapshot = read(text)
    assert known(snapshot.torch).version == "2.5.1+cu124"
    assert [gpu.arch for gpu in known(snapshot.gpus)] == ["sm_89"]


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        (BUILD, ["build-failed"]),
        (BUILD + "gcc (GCC) 12.1.0", ["host-compiler"]),
        (BUILD + "torch 2.5.1+cu124", ["toolkit-mismatch"]),
        ("GPU: Tesla T4\nRuntimeError: PassManager::run failed", ["triton-gpu-too-old"]),
        ("GPU: NVIDIA H100\nIndexError: map::at", []),
        (FLASHINFER + "GPU: Tesla V100", ["gpu-arch-unsupported"]),
        (FLASHINFER + "GPU: RTX 5090", ["toolkit-mismatch"]),
        ("createBuilder: CUDA initialization failure with error: 35", ["driver-too-old"]),
        ("GPU: AMD Radeon RX 6400\nCUDA error: device kernel image is invalid", ["rocm-gfx-unsupported"]),
        ("torch 2.5.1+cu124\ntriton 3.1.0\nCannot find a working triton installation.", ["triton-torch-mismatch"]),
        ("CUDA error: 35 of 100 batches", []),
        (BUILD + "torch 2.0.1+cu118", ["toolkit-mismatch"]),
        (OLD_DRIVER + "False", ["driver-too-old"]),
        (OLD_DRIVER + "True", []),
        ("torch 2.5.1+cu124\nGPU: RTX 4090\nCUDA available: False", ["gpu-not-exposed"]),
        ("torch 2.5.1+cu124\nCUDA available: False", []),
        ("GPU: Radeon RX 7900 XTX\n>>> torch.cuda.is_available()\nFalse", ["rocm-permissions"]),
        ("Driver: 550.78\nRuntimeError: CUDA unknown error", ["driver-missing"]),
        ("root@0123456789ab:/# python a.py\nRuntimeError: CUDA unknown error", ["gpu-not-exposed"]),
        ("vllm 0.6.3\ntorch 2.6.0a0+git1234567", []),
        ("vllm 0.6.3\ntorch 2.5.1+rocm6.2", []),
        ("torch 2.10.0\ntorch.version.cuda: 12.6\nOS: Ubuntu 22.04 (aarch64)\nGPU: Orin", []),
        ("ms_deform_attn.py\nNameError: name '_C' is not defined", ["toolkit-missing"]),
        ("Unexpected error from cudaGetDeviceCount(). Error 101: invalid device ordinal", ["gpu-not-exposed"]),
    ],
)
def test_the_same_words_have_the_cause_that_their_circumstances_allow(text, causes):
    assert [finding.id for finding in findings(text)] == causes


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("The NVIDIA driver on your system is too old (found version 11040).", "recommend --target-driver 470"),
        ("PTXASError: Value 'sm_120a' is not defined for option 'gpu-name'", "recommend --target-gpu sm_120"),
    ],
)
def test_what_a_message_names_goes_into_the_fix(text, command):
    (finding,) = findings(text)
    assert f"envdoctor {command}" in [line for fix in finding.fixes for line in fix.commands]


@pytest.mark.parametrize("quoted", ["'x86_64-linux-gnu-gcc' failed: No such file", "'_OpNamespace' 'fast' object"])
def test_a_quoted_message_keeps_its_quotations_whole(quoted):
    (symptom,) = scan(f"error: command {quoted} has no attribute 'attend'")
    assert symptom.text.startswith(quoted)
    assert symptom.text.count("'") % 2 == 0


def test_a_count_on_a_line_of_its_own_multiplies_the_gpu():
    assert len(known(read("- GPU type: NVIDIA L40S\n- GPU number: 4").gpus)) == 4


def test_a_fix_does_not_choose_a_cpu_build_where_the_text_is_silent_on_the_gpu():
    (finding,) = findings("vllm 0.2.7\ntorch 2.1.0")
    commands = [command for fix in finding.fixes for command in fix.commands]
    assert any("torch==2.1.2" in command for command in commands)
    assert not any("cpu" in command for command in commands)


@pytest.mark.parametrize(
    ("torch", "vllm", "runtimes", "status"),
    [
        ("2.11.0+cu128", "0.21.0", ("-cu12==12.8.90", "==13.0.96"), "incomplete"),
        ("2.11.0+cu128", "0.21.0+cu128", ("-cu12==12.8.90", "==13.0.96"), "ok"),
        ("2.11.0+cu128", "0.21.0", ("-cu12==12.8.90",), "ok"),
        ("2.11.0+cu130", "0.21.0", ("-cu12==12.8.90", "==13.0.96"), "ok"),
    ],
)
def test_a_listing_does_not_clear_a_package_that_may_be_for_another_cuda(torch, vllm, runtimes, status):
    pins = [f"torch=={torch}", f"vllm=={vllm}", *(f"nvidia-cuda-runtime{pin}" for pin in runtimes)]
    report = doctor().report(read("".join(f"[pip3] {pin}\n" for pin in pins)))
    assert report.status == status
    assert ("which build of vllm" in "".join(report.snapshot.unsettled)) == (status == "incomplete")
