"""The error messages of NVIDIA's driver and libraries, and their fixes."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Fix, SetVariable, by_hand
from envdoctor.sdk.facts import known
from envdoctor.sdk.messages import advice_for
from envdoctor.sdk.tables import machine_of
from envdoctor.sdk.versions import is_older, release
from envdoctor_checks.messages.checks.reading import Reading
from envdoctor_checks.nvidia.checks.drivers import driver_floor, install_driver

# cudaError and CUresult agree on these numbers.
_CUDA_STATUS = {
    "34": ("the toolkit's link-time stub was loaded in the driver's place", "driver-stub", "library-shadowed"),
    "35": ("the driver is older than the CUDA runtime needs, or absent", "driver-too-old", "driver-missing"),
    "100": ("CUDA sees no GPU", "gpu-not-exposed", "driver-missing"),
    "209": ("the code that ran was not compiled for this GPU", "gpu-arch-unsupported"),
    "222": ("the driver cannot compile PTX from a newer CUDA than its own", "driver-ptx-too-new"),
    "802": ("the NVSwitch fabric is not up", "fabric-manager"),
    "803": ("the loaded libcuda does not belong to the kernel's driver", "driver-library-mismatch"),
    "804": ("a newer libcuda than the kernel's driver was loaded", "driver-library-mismatch"),
}
_RELOAD = by_hand(
    "reload the driver's nvidia_uvm module; a container needs /dev/nvidia-uvm too",
    "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm",
)
_PASS_THE_GPU_IN = advice_for("gpu-not-exposed")


def narrow(context: Context, reading: Reading) -> Reading:
    nccls = [major for major in (11, 12, 13) if context.snapshot.distribution(f"nvidia-nccl-cu{major}")]
    if "package-conflict" in reading.causes and "nccl" in reading.text and len(nccls) > 1:
        return reading.preferring("package-conflict")
    return reading


def _newer_driver(context: Context, reading: Reading) -> Iterator[Fix]:
    torch = known(context.snapshot.torch)
    cuda = reading.value("cuda") or (torch.cuda if torch else None)
    floor = driver_floor(context, cuda)
    if cuda and (reading.value("cuda") or reading.causes[0] == "driver-ptx-too-new"):
        toolkit = context.matrix.cuda_release(cuda)
        on_windows = machine_of(context.snapshot).has_windows_driver
        floor = (toolkit.driver_windows if on_windows else toolkit.driver_linux) if toolkit else None
    driver = known(context.snapshot.driver)
    if floor and (not driver or is_older(driver, floor)) and (fix := install_driver(context, floor)):
        yield fix
    if reading.causes[0] == "driver-too-old" and (branch := _branch_at_hand(context, reading)):
        summary = f"update the driver, or install a torch that runs on driver {branch}; this gives the pins"
        yield by_hand(summary, f"envdoctor recommend --target-driver {branch}")


def _branch_at_hand(context: Context, reading: Reading) -> int | None:
    """torch names the driver by the CUDA that it supports: 11040 for 11.4."""
    if not (supports := reading.value("supports")):
        return None
    cuda = (int(supports) // 1000, int(supports) % 1000 // 10)
    return min((row.branch for row in context.matrix.driver_branches() if release(row.cuda) == cuda), default=None)


READERS = {"cuda-status": lambda reading: reading.means(*_CUDA_STATUS[reading.value("status")])}
REMEDIES = {"driver-too-old": _newer_driver, "driver-ptx-too-new": _newer_driver}
FIXES = {
    **dict.fromkeys(("unknown-error", "unknown-status", "init-error"), (_RELOAD, _PASS_THE_GPU_IN)),
    "nvml-blocked": (Fix("if the GPU worked here before, restart the container"), _PASS_THE_GPU_IN),
    "nvls-failure": (
        Fix("reboot the node, which resets the GPUs and the fabric manager together"),
        Fix("do without NVLink SHARP", (SetVariable("NCCL_NVLS_ENABLE", "0"),), gives_something_up=True),
    ),
    "no-runtime": (
        by_hand(
            "install the NVIDIA Container Toolkit, and then tell Docker of it",
            "sudo nvidia-ctk runtime configure --runtime=docker",
            "sudo systemctl restart docker",
        ),
    ),
}
