"""Compiled packages beside torch: which of their libraries matter, and whether they load."""

import contextlib
import os
import re
from collections.abc import Callable
from functools import partial

from envdoctor.binaries.reading import BinaryError
from envdoctor.model.extensions import AbsentBinary, AbsentFfmpeg, Extension, Extensions
from envdoctor.model.fact import known
from envdoctor.model.runtime import Torch
from envdoctor.model.versions import minor, release
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.extensions.discovery import LinkedPackage, linked_packages, survives_a_failed_load
from envdoctor.probes.extensions.modules import absent_triton_ops, unmet_imports
from envdoctor.probes.host import Host
from envdoctor.probes.loading import probe_loader
from envdoctor.probes.loading.linking import TORCH_CXX_SYMBOL, LinkVerdict, Loader, backend_of
from envdoctor.probes.packs import probe_torch
from envdoctor.probes.records import Records, probe_records
from envdoctor.probes.system import operating_system

# The module that each compiled package of the stack imports first, for those that do not link to torch.
_STANDALONE = re.compile(r"ctranslate2|onnxruntime(-\w+)?|(pytorch-)?triton(-\w+)?")
_STANDALONE_MODULE = re.compile(r"/(ctranslate2/_ext|capi/onnxruntime_pybind11_state|triton/_C/libtriton)\.[^/]*$")
_NUMPY_CORE = b"core._multiarray_umath"
_BINARY = re.compile(r"libbitsandbytes_cuda(\d{3})\.(?:so|dll)")

# The libraries that a package cannot do without, by the names that torch's own packages made customary.
_MAIN = re.compile(r"(_C|_C_stable|_ext|_XLAC|(lib|_)torch(audio|text)|libtorchcodec(_core|_decoder|_image)?\d*)\.")
# These only warn when their main library fails, and then are of no use.
_USELESS_WITHOUT = ("torchvision", "xformers")
_FFMPEG_LIBRARY = re.compile(r"(?:lib)?(?:av|sw)[a-z]+(?:\.so|-\d+\.dll)")
_FFMPEG_RELEASE = re.compile(r"(\d+)\.(?:so|dll)$")
_REGISTERS_KERNELS = re.compile(r"_ZN5torch7Library|\?.*Library@torch@@")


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
        examined = [_examine(each, loader, torch, records) for each in linked_packages(examination, records, loader)]
    failures = {extension.name: failure for extension, failure in examined if isinstance(failure, LinkVerdict)}
    failures |= {name: loader.judge(path, records.library) for name, path in modules.items()}
    return Extensions(
        packages=tuple(extension for extension, _ in examined),
        faults=(*unmet, *(fault for name, verdict in failures.items() for fault in verdict.explain(name))),
        ffmpeg=next((failure for _, failure in examined if isinstance(failure, AbsentFfmpeg)), None),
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
    return {name: major for name, path in libraries.items() if (major := _numpy_major(examination.host, path))}


def _numpy_major(host: Host, path: str) -> int | None:
    """None if it does not use NumPy's C interface."""
    with host.mapped(path) as library:
        first = -1 if library is None else library.find(_NUMPY_CORE)
        if library is None or first < 0:
            return None
        # A build for NumPy 2 has both names, side by side.
        return 2 if library.find(b"numpy._" + _NUMPY_CORE, max(first - 7, 0)) >= 0 else 1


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


def _examine(
    package: LinkedPackage, loader: Loader, torch: Torch, records: Records
) -> tuple[Extension, LinkVerdict | AbsentFfmpeg | None]:
    """Also what keeps a library that the package needs from loading, if that is not torch."""
    main = [path for path in package.libraries if _MAIN.match(os.path.basename(path))]
    siblings = {os.path.basename(path): path for path in package.shipped}
    # An unfamiliar package may well preload what it needs from another. torch's own do not.
    familiar = package.name in (*_USELESS_WITHOUT, "torchaudio", "torchcodec")

    def provider(name: str) -> str | None:
        return siblings.get(name) or (None if familiar else records.library(name))

    judge = partial(loader.judge, torch=torch, provider=provider)
    paths = main or list(package.libraries)
    families = _families(paths)
    failed = [verdicts for family in families if (verdicts := _unless_one_loads(family, judge))]
    backend, cuda = backend_of([name for file in package.libraries.values() for name in file.needed])
    tagged_backend, tagged_cuda = package.build()
    # Without a main library, only the failure of all proves anything, unless the version itself names the variant.
    essential = bool(main) or len(failed) == len(families) or tagged_backend not in (None, torch.backend, "cpu")
    unlinkable = next((verdicts[0].unlinkable for verdicts in failed if _is_torchs_fault(verdicts, essential)), None)
    symbols = _symbols(package, paths)
    optional = not familiar and (
        (bool(failed) and not essential) or survives_a_failed_load(package.source("__init__.py"))
    )
    extension = Extension(
        package.name,
        unlinkable,
        package.built_for(),
        backend,
        (tagged_cuda or cuda) if backend == "cuda" else None,
        package.cuda_check(),
        stable_abi=not any(map(TORCH_CXX_SYMBOL.match, symbols)),
        registers_kernels=any(map(_REGISTERS_KERNELS.match, symbols)),
        optional=optional,
    )
    return extension, _other_failure(package, failed[0], familiar) if failed and not (unlinkable or optional) else None


def _families(paths: list[str]) -> list[list[str]]:
    """Names that differ only in their digits are alternatives: one for each FFmpeg, CUDA or torch. Newest first."""
    families: dict[str, list[str]] = {}
    for path in sorted(paths, reverse=True):
        families.setdefault(re.sub(r"\d+", "", path), []).append(path)
    return list(families.values())


def _unless_one_loads(paths: list[str], judge: Callable[[str], LinkVerdict]) -> list[LinkVerdict]:
    verdicts = []
    for path in paths:
        verdicts.append(judge(path))
        if verdicts[-1].loads:
            return []
    return verdicts


def _is_torchs_fault(verdicts: list[LinkVerdict], essential: bool) -> bool:
    """A library for another variant may be a spare that the package never loads."""
    return all(each.unlinkable and (essential or each.unlinkable.difference != "variant") for each in verdicts)


def _symbols(package: LinkedPackage, paths: list[str]) -> set[str]:
    symbols: set[str] = set()
    for path in paths:
        with contextlib.suppress(BinaryError):
            symbols.update(package.libraries[path].undefined_names())
    return symbols


def _other_failure(
    package: LinkedPackage, verdicts: list[LinkVerdict], familiar: bool
) -> LinkVerdict | AbsentFfmpeg | None:
    nearest = [verdict for verdict in verdicts if not verdict.unlinkable and not _absent_ffmpeg(verdict)]
    if package.name == "torchcodec" and not nearest:
        releases = tuple(number for each in reversed(verdicts) for number in _FFMPEG_RELEASE.findall(each.library))
        missing = next(filter(None, map(_absent_ffmpeg, verdicts)), "")
        needed = "_FFMPEG_AVAILABLE" not in package.source("_core/ops.py")
        return AbsentFfmpeg(releases, missing, needed) if releases else None
    failure = next(each for each in (*nearest, *verdicts) if not each.unlinkable)
    # A library that the package loads globally beforehand could define symbols that name no library.
    return failure if familiar or all(fault.name for fault in failure.faults) else None


def _absent_ffmpeg(verdict: LinkVerdict) -> str | None:
    absent = (fault.name for fault in verdict.faults if fault.kind == "not-found")
    return next(filter(_FFMPEG_LIBRARY.match, absent), None)
