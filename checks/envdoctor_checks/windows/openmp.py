"""Whether torch and NumPy each bring an OpenMP runtime."""

import os

from envdoctor.sdk.facts import known
from envdoctor.sdk.probing import Examination, probe_packages, probe_torch
from envdoctor_checks.windows.names import INTEL_OPENMP


def rival_copies(examination: Examination) -> tuple[str, ...]:
    """torch's, and the one that conda's MKL loads by its path for NumPy. None unless there are both."""
    host, prefix, torch = examination.host, examination.python.prefix, known(examination.result(probe_torch))
    if not (prefix and torch and torch.folder):
        return ()
    copies = (os.path.join(torch.folder, "lib", INTEL_OPENMP), os.path.join(prefix, "Library", "bin", INTEL_OPENMP))
    if not all(map(host.is_file, copies)) or not host.list_dir(os.path.join(prefix, "conda-meta"), "*blas-*mkl.json"):
        return ()
    packages = known(examination.result(probe_packages))
    numpy = packages.get("numpy") if packages else None
    return copies if numpy and numpy.installer == "conda" else ()
