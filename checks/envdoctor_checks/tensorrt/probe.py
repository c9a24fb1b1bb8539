"""Torch-TensorRT and TensorRT."""

import os
from collections.abc import Iterator

from envdoctor.sdk.facts import Distribution
from envdoctor.sdk.probing import Examination, Host, installed_packages, library_path, read_version_file
from envdoctor.sdk.versions import release
from envdoctor_checks.tensorrt.facts import SystemTensorRt, TensorRt

_SYSTEM_FOLDERS = ("/usr/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu")
_LIBRARY = "libnvinfer.so."


def describe(examination: Examination) -> TensorRt | None:
    package = torch_tensorrt(examination)
    if package is None or package.metadata is None:
        return None
    path = os.path.join(os.path.dirname(package.metadata), "torch_tensorrt", "_version.py")
    stated = {name: value for name, value in read_version_file(examination.host, path).items() if release(value)}
    system = tuple(dict.fromkeys(_system_copies(examination.host)))
    return TensorRt(stated.get("__cuda_version__"), stated.get("__tensorrt_version__"), system)


def torch_tensorrt(examination: Examination) -> Distribution | None:
    packages = installed_packages(examination)
    return packages.get("torch-tensorrt") or packages.get("torch-tensorrt-rtx")


def _system_copies(host: Host) -> Iterator[SystemTensorRt]:
    for folder in (*library_path(host), *map(host.system_path, _SYSTEM_FOLDERS)):
        for name in host.list_dir(folder, f"{_LIBRARY}[0-9]*"):
            path = host.real_path(os.path.join(folder, name))
            version = os.path.basename(path).removeprefix(_LIBRARY)
            if release(version) and host.is_file(path):
                yield SystemTensorRt(version, path)
