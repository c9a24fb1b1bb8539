"""The libcuda that would be loaded, and cuda-compat packages."""

import os
from dataclasses import replace

from envdoctor.sdk.facts import Libcuda, Unknown
from envdoctor.sdk.probing import Examination, Hindrances, probe
from envdoctor_checks.nvidia import PACK
from envdoctor_checks.nvidia.probe.listing import cuda_version, library_version

_STUB_LIBRARY = 34


@probe("libcuda")
def probe_libcuda(examination: Examination) -> Libcuda | Unknown | None:
    """Asked of the examined interpreter, whose own search path counts."""
    host = examination.host
    if examination.target:
        # This machine's driver does not count for a target, and neither does its silence.
        host = replace(host, hindrances=Hindrances())
    answer = host.ask_payload("libcuda", examination.executable, PACK.path("payloads", "libcuda.py"), None, ("-S",))
    if answer.last is None:
        return Unknown(f"the child that loads libcuda {answer.process.failure or 'gave no answer'}")
    if (path := answer.last["path"]) is None:
        return None
    real, status = host.real_path(path), answer.last.get("status")
    if status == _STUB_LIBRARY or (status != 0 and os.path.basename(os.path.dirname(real)) == "stubs"):
        return Libcuda(path, "stub")
    is_compat = not {"compat", "cuda-compat"}.isdisjoint(real.split(os.sep)[-3:-1])
    cuda = cuda_version(answer.last["cuda"]) if status == 0 else None
    return Libcuda(path, "compat" if is_compat else "driver", library_version(real), cuda)


def find_compat(examination: Examination) -> Libcuda | None:
    """cuda-compat where NVIDIA's packages, NGC images and conda-forge put it."""
    host, prefix = examination.host, examination.python.prefix
    usual = host.system_path("/usr/local/cuda/compat")
    for folder in (usual, f"{usual}/lib.real", *([f"{prefix}/cuda-compat"] if prefix else [])):
        for name in reversed(host.list_dir(folder, "libcuda.so.*")):
            if version := library_version(name):
                return Libcuda(f"{folder}/{name}", "compat", version)
    return None
