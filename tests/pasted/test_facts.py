import pytest

from envdoctor.model.fact import Unknown
from envdoctor.render.summary import summary
from tests.pasted import texts
from tests.pasted.texts import COLLECT_ENV, SMI, read


def facts(text):
    found = summary(read(text))
    found["gpus"] = found["gpus"] and [gpu["arch"] for gpu in found["gpus"]]
    return " ".join(f"{name}={value}" for name, value in found.items() if value is not None).replace("'", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (COLLECT_ENV, "python=3.11.2 torch=2.4.1+cu121 triton=3.0.0 driver=550.90.07 nvcc=12.3 gpus=[sm_89, sm_89]"),
        (
            COLLECT_ENV.replace("version: ", "version      : "),
            "python=3.11.2 torch=2.4.1+cu121 triton=3.0.0 driver=550.90.07 nvcc=12.3 gpus=[sm_89, sm_89]",
        ),
        (texts.SGLANG, "python=3.10.15 torch=2.5.1+cu124 triton=3.1.0 driver=555.42.06 nvcc=12.4 gpus=[sm_89, sm_89]"),
        (SMI, "driver=560.28.03 gpus=[sm_86, sm_75]"),
        ("| NVIDIA-SMI 615.10.01    KMD Version: 616.20   CUDA UMD Version: 13.4 |", "driver=616.20"),
        ("GPU 0: NVIDIA A40 (UUID: GPU-1)\nGPU 1: NVIDIA A40 (UUID: GPU-2)", "gpus=[sm_86, sm_86]"),
        ("name, driver_version, compute_cap\nNVIDIA X1, 575.51.03, 12.0\n", "driver=575.51.03 gpus=[sm_120]"),
        ("Cuda compilation tools, release 11.8, V11.8.89", "nvcc=11.8"),
        ("NVCC: Build cuda_11.3.r11.3/compiler.1_0", "nvcc=11.3"),
        ("-- The CUDA compiler identification is NVIDIA 12.0.140", "nvcc=12.0"),
        ("Driver Version: 565.57.01 CUDA Version: 12.7", "driver=565.57.01"),
        ("NVIDIA L4, 570.86.15, 23034 MiB\nNVIDIA L4, 570.86.15, 23034 MiB", "driver=570.86.15 gpus=[sm_89, sm_89]"),
        ("GPU models and configuration : GPU 0 : NVIDIA L4 GPU 1 : NV...", "gpus=[sm_89, None]"),
        (
            "torch version ...... 2.4.1\nnvcc version ...... 12.2\ncompiled w. ...... torch 2.0, cuda 11.8",
            "torch=2.4.1 nvcc=12.2",
        ),
        ("torch @ file:///w/torch-2.3.0%2Bcu121-cp310-cp310-linux_x86_64.whl", "python=3.10 torch=2.3.0+cu121"),
        ("here: six 1.16.0 torch 2.6.0 triton 3.2.0 and so on", "torch=2.6.0 triton=3.2.0"),
        ("then pip install six==1.16.0 torch==2.6.0 triton==3.2.0", ""),
        ("OS: Linux - PyTorch: 2.6.0 - CUDA as seen by PyTorch: 12.4", "torch=2.6.0"),
        (texts.PIP_LIST, "torch=2.6.0 triton=3.2.0"),
        (texts.CONDA_LIST, "python=3.9.18 torch=2.1.0 triton=2.1.0"),
        ("Name: torch\nVersion: 2.3.1+cpu\nSummary: Tensors", "torch=2.3.1+cpu"),
        ("- `transformers` version: 4.44.0\n- PyTorch version (GPU?): 2.3.0+cu118 (True)", "torch=2.3.0+cu118"),
        (
            "PyTorch    1.12.1+cu116 @/x/torch\nGPU 0,1    Tesla P40 (arch=6.1)",
            "torch=1.12.1+cu116 gpus=[sm_61, sm_61]",
        ),
        (" - PyTorch Version (e.g., 1.0): 1.7.1\n - GPU: 2x RTX 3090", "torch=1.7.1 gpus=[sm_86, sm_86]"),
        (texts.ROCMINFO, "gpus=[gfx1101]"),
        (texts.NEURON_LS, "gpus=[trn1, trn1]"),
        (texts.TRACEBACK, "python=3.12"),
        ("Successfully installed torch-2.2.0\nSuccessfully installed six-1.16.0 torch-2.3.0", "torch=2.3.0"),
        ("Downloading torch-2.7.0%2Bcpu-cp313-cp313-win_amd64.whl (215 MB)", "python=3.13 torch=2.7.0+cpu"),
        ("It worked with torch 2.4.0 last week.\n$ pip install torch==2.1.0\nGPyTorch version: 1.11", ""),
        ("device: cuda\nDevice: AMD Ryzen 9 7950X", ""),
    ],
)
def test_each_format_gives_its_facts(text, expected):
    assert facts(text) == expected


def test_each_cuda_version_is_its_owners():
    snapshot = read(COLLECT_ENV.replace("550.90.07", "560.28.03") + SMI)
    assert (snapshot.torch.cuda, snapshot.toolchain.toolkit.version, snapshot.nvidia.cuda) == ("12.1", "12.3", "12.6")


def test_what_could_not_be_collected_is_unknown_and_no_cuda_is_absent():
    assert isinstance(read(COLLECT_ENV.replace("550.90.07", "Could not collect")).driver, Unknown)
    absent = read("Is CUDA available: False\nNvidia driver version: No CUDA")
    assert (absent.driver, absent.host_gpus, absent.paste.cuda_available) == (None, (), False)


def test_conda_rows_of_another_environment_are_left_out():
    rows = "[conda] pytorch 1.13.0 py3.9_cpu_0 pytorch\n[conda] torchaudio 0.13.0 py39_cpu pytorch\n"
    assert read(COLLECT_ENV + rows).distribution("torchaudio") is None


def test_a_list_proves_no_absence_and_keeps_only_the_stack():
    packages = read(texts.PIP_LIST).packages
    assert not packages.complete
    assert packages.get("torch-scatter")
    assert not packages.get("company-secret-tool")


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("torch==2.5.1\nrequests>=2\n", "cu124"),
        ("--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.5.1  # pinned\n", "cu118"),
        ("torch==2.5.1 ; sys_platform == 'linux'\ntorch==2.2.2 ; sys_platform == 'darwin'\n", "cu124"),
        ("torch==2.5.1 \\\n    --hash=sha256:00\n", "cu124"),
        ("pywin32==306\ntorch==2.5.1\n", "cpu"),
        ("torchvision==0.20.1\n", "cu124"),
        (texts.PIP_LIST, "cu124"),
        (texts.CONDA_LIST, "cu118"),
        ("torch   2.5.1\n", None),
    ],
)
def test_the_build_of_an_untagged_torch(text, variant):
    assert read(text).torch.variant == variant


def test_the_running_program_counts_over_a_listing_and_equals_leave_the_fact_open():
    (settled,) = read(COLLECT_ENV.replace("torch==2.4.1", "torch==2.2.0")).paste.contradictions
    assert (settled.subject, settled.taken) == ("torch", "2.4.1+cu121")
    two = read(COLLECT_ENV + COLLECT_ENV.replace("2.4.1", "2.5.0"))
    assert isinstance(two.torch, Unknown)
    assert two.paste.contradictions[0].taken is None
    assert read(COLLECT_ENV).paste.contradictions == ()


def test_a_name_cut_short_is_completed_or_left_open():
    cut = SMI.replace("NVIDIA GeForce RTX 3060 ...", "NVIDIA GeForce ...")
    assert read(cut).host_gpus[0].arch is None
    assert read(cut + "GPU: NVIDIA GeForce RTX 4070\n").host_gpus[0].arch == "sm_89"


def test_only_allowed_variables_are_kept():
    assert read("HF_TOKEN=hf_abc\nexport CUDA_HOME=/opt/cuda\n").variables == {"CUDA_HOME": "/opt/cuda"}
