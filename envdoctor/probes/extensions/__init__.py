"""Compiled packages beside torch, judged by their files."""

import os
import re

from envdoctor.model.extensions import AbsentBinary, Extensions
from envdoctor.model.fact import known
from envdoctor.model.runtime import Torch
from envdoctor.model.versions import minor, release
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.extensions.discovery import linked_packages
from envdoctor.probes.extensions.modules import absent_triton_ops, unmet_imports
from envdoctor.probes.extensions.package import examine
from envdoctor.probes.extensions.statements import BuildStatements, numpy_major
from envdoctor.probes.host import Host
from envdoctor.probes.loading import probe_loader
from envdoctor.probes.packs import probe_torch
from envdoctor.probes.records import Records, probe_records
from envdoctor.probes.system import operating_system

# The module that each compiled package of the stack imports first, for those that do not link to torch.
_STANDALONE = re.compile(r"ctranslate2|onnxruntime(-\w+)?|(pytorch-)?triton(-\w+)?")
_STANDALONE_MODULE = re.compile(r"/(ctranslate2/_ext|capi/onnxruntime_pybind11_state|triton/_C/libtriton)\.[^/]*$")
_BINARY = re.compile(r"libbitsandbytes_cuda(\d{3})\.(?:so|dll)")


@probe("extensions")
def probe_extensions(examination: Examination) -> Extensions:
    records, loader = examination.need(probe_records), examination.need(probe_loader)
    torch, host = known(examination.result(probe_torch)), examination.host
    modules = _standalone_modules(records)
    numpy_builds = _numpy_builds(examination, records, torch, modules)
    triton_ops = absent_triton_ops(host, records)
    unmet = (*unmet_imports(examination, records), *filter(None, [triton_ops]))
    if loader.torch_fails:
        # Whatever fails next may only be following torch.
        return Extensions(faults=unmet, numpy_builds=numpy_builds)

    examined = []
    if torch and loader.torch_imports:
        for package in linked_packages(examination, records, loader.read):
            examined.append(examine(package, BuildStatements(examination, package), loader, torch, records.library))
    failures = {each.extension.name: each.failure for each in examined if each.failure}
    failures |= {name: loader.judge_standalone(path, records.library) for name, path in modules.items()}
    return Extensions(
        packages=tuple(each.extension for each in examined),
        faults=(*unmet, *(fault for name, verdict in failures.items() for fault in verdict.explain(name))),
        ffmpeg=next((each.ffmpeg for each in examined if each.ffmpeg), None),
        bitsandbytes=_absent_binary(host, records, torch) if torch and not triton_ops else None,
        numpy_builds=numpy_builds,
    )


def _standalone_modules(records: Records) -> dict[str, str]:
    names = filter(_STANDALONE.fullmatch, records.by_name)
    paths = ((name, path) for name in names for path in records.shared_objects(name))
    return {name: path for name, path in paths if _STANDALONE_MODULE.search(path.replace(os.sep, "/"))}


def _numpy_builds(
    examination: Examination, records: Records, torch: Torch | None, modules: dict[str, str]
) -> dict[str, int]:
    numpy = records.of("numpy")
    if numpy is None or release(numpy.version) < (2,):
        return {}
    bindings = "torch_python.dll" if operating_system(examination) == "windows" else "libtorch_python.so"
    libraries = {"torch": f"{torch.folder}/lib/{bindings}"} if torch else {}
    libraries |= {name: path for name, path in modules.items() if name.startswith("onnxruntime")}
    return {name: major for name, path in libraries.items() if (major := numpy_major(examination.host, path))}


def _absent_binary(host: Host, records: Records, torch: Torch) -> AbsentBinary | None:
    record = records.of("bitsandbytes")
    if record is None or not torch.cuda:
        return None
    folder = os.path.join(record.root, "bitsandbytes")
    shipped = tuple(found[1] for found in map(_BINARY.fullmatch, host.list_dir(folder)) if found)
    override = host.environ.get("BNB_CUDA_VERSION")
    wanted = override or minor(torch.cuda).replace(".", "")
    if not shipped or wanted in shipped:
        return None
    takes_the_nearest = "same major" in (host.read_text(os.path.join(folder, "cextension.py")) or "")
    if takes_the_nearest and not override and any(each[:2] == wanted[:2] for each in shipped):
        return None
    return AbsentBinary(wanted, shipped)
