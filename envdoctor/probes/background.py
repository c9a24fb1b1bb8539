"""What `torch.utils.collect_env` tells and no check needs. Only `report` spends the time on it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.model.snapshot import Snapshot
from envdoctor.probes.host import Host
from envdoctor.probes.packages import conda_packages

_TOOLS = {"GCC version": "gcc", "Clang version": "clang", "CMake version": "cmake"}
_OF_INTEREST = re.compile(
    r"""
    pytorch(-(cuda|mutex|gpu|cpu))? | libtorch | torch(vision|audio|triton) | triton | numpy(-base)?
    | (lib)?magma(-cuda\d+)? | lib(cu(blas|dnn|fft|rand|solver|sparse)|nvjitlink)
    | mkl(-include|-service|_fft|_random)? | intel-openmp | tbb | cudatoolkit | cudnn | nccl | optree
    | cuda-(cudart|cupti|libraries|opencl|nvrtc|nvtx|runtime|version)
    """,
    re.VERBOSE,
)


def describe_background(host: Host, snapshot: Snapshot, timeout: float) -> dict[str, str]:
    host = replace(host, timeout=timeout)
    return dict([*_python(host, snapshot), *_tools(host), *_conda(host, snapshot), *_processor(host)])


def _python(host: Host, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    python, nvidia = snapshot.known_python, snapshot.known_nvidia
    if python.executable is None:
        return
    # torch's answers call into the driver.
    avoids_driver = nvidia.hung or bool(snapshot.target and nvidia.driver)
    with_torch = any(result.key == "import:torch" for result in snapshot.ran) and not avoids_driver
    # A backend that torch loads by itself, as on a TPU host, may reach for the network.
    env = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    answer = host.run_payload(python.executable, "background", with_torch, timeout=host.timeout, env=env)
    for message in answer.messages:
        yield from ((label, text) for label, text in message.items() if isinstance(text, str))


def _tools(host: Host) -> Iterator[tuple[str, str]]:
    for label, name in _TOOLS.items():
        path = host.which(name)
        # Without the developer tools, macOS's compilers are stubs that open an installer.
        if path and not (path.startswith("/usr/bin/") and host.is_dir(host.system_path("/System/Library"))):
            yield label, host.ask([path, "--version"]).stdout.partition("\n")[0].strip()


def _conda(host: Host, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    for package in conda_packages(host, snapshot.known_python.prefix):
        if _OF_INTEREST.fullmatch(package.name):
            yield f"conda {package.name} version", f"{package.version} {package.build}"


def _processor(host: Host) -> Iterator[tuple[str, str]]:
    path = host.which("lscpu")
    for line in host.ask([path]).stdout.splitlines() if path else ():
        label, _, text = map(str.strip, line.partition(":"))
        if text and not label.startswith("Vulnerability"):
            yield f"lscpu {label}", text
