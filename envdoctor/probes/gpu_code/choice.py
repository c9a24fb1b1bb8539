"""Which of the libraries that a package ships it will load."""

import os
import re
from collections.abc import Sequence
from itertools import islice

from envdoctor import catalogue
from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.reading import ElfError
from envdoctor.model.python import Requirement
from envdoctor.model.runtime import Torch
from envdoctor.model.versions import minor
from envdoctor.probes.host import Host
from envdoctor.probes.records import Record

_BUILD = re.compile(r"(?<![a-z])(cuda|cu|rocm)[_-]?(\d{2,3})(?!\d)")
_MODULE = re.compile(r"\.(cpython-[^/]*|abi3)\.so$|\.pyd$|/_[^/]*$")
_SOURCE = re.compile(r"\.py,")
_HAS_CODE = re.compile(r"^\s*(def|class|import|from) ", re.MULTILINE)
_LOADER = re.compile(r"CDLL|cdll|[lL]oad_?[lL]ibrary|dlopen")
_MOST_SOURCES = 100


def build_variable(name: str, torch: Torch | None) -> str | None:
    package = catalogue.packages().get(name)
    if not (package and package.build_variable and torch):
        return None
    return package.build_variable.format("ROCM" if torch.hip else "CUDA")


def chosen_builds(
    paths: Sequence[str], root: str, torch: Torch | None, override: str | None, on_torch: Requirement | None
) -> list[str]:
    """Of libraries that are named for a release of CUDA or ROCm, only the one for torch's."""
    chosen, families = [], dict[tuple[str, str], dict[str, str]]()
    for path in paths:
        if build := _BUILD.search(path, len(root)):
            backend = "rocm" if build[1] == "rocm" else "cuda"
            families.setdefault((backend, path[: build.start()] + path[build.end() :]), {})[build[2]] = path
        else:
            chosen.append(path)
    for (backend, _), builds in families.items():
        if torch and torch.backend == backend and (len(builds) > 1 or override):
            number = override or _nearest(list(builds), minor(torch.cuda or torch.hip))
            chosen += [builds[number]] if number in builds else []
        elif len(builds) == 1 or not (torch and on_torch):
            chosen += builds.values()
    return chosen


def _nearest(numbers: list[str], wanted: str) -> str | None:
    """Within the major release: the newest that is no newer, or else the oldest. `124` stands for 12.4."""
    same_major = sorted((each for each in numbers if each.startswith(wanted.partition(".")[0])), key=int)
    digits = wanted.replace(".", "")
    older = [each for each in same_major if digits.isdecimal() and int(each) <= int(digits)]
    return older[-1] if older else next(iter(same_major), None)


def loaded_libraries(host: Host, record: Record, paths: Sequence[str], shipped: Sequence[str]) -> list[str]:
    """Modules, what another library needs, and what its Python may load. In doubt, a library counts as loaded."""
    if all(map(_MODULE.search, paths)):
        return list(paths)
    entries = list(islice(record.matching(_SOURCE), _MOST_SOURCES))
    source = "\n".join(host.read_text(record.absolute(entry.path), 1 << 18) or "" for entry in entries)
    # A package without code of its own is there for the sake of its libraries.
    if len(entries) == _MOST_SOURCES or not _HAS_CODE.search(source):
        return list(paths)
    words = " ".join([source, *(name for path in shipped for name in needed_by(path))])
    named = [path for path in shipped if _is_named(path, words)]
    if _LOADER.search(source) and not any(_is_named(path, source) for path in named):
        return list(paths)
    return [path for path in paths if _MODULE.search(path) or path in named]


def _is_named(path: str, text: str) -> bool:
    stem = re.split(r"[.\d]", os.path.basename(path))[0].removeprefix("lib")
    return stem in text


def needed_by(path: str) -> tuple[str, ...]:
    try:
        if path.endswith((".dll", ".pyd")):
            from envdoctor.binaries.pe import PeFile

            return PeFile(path).needed
        return ElfFile(path).needed
    except ElfError:
        return ()
