"""`import torch` and what it loads at first use, followed through glibc's loader without running it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.process import LoadOutcome, Process, start
from envdoctor.binaries.search import Files, FoundLibrary, LdCache
from envdoctor.model.fact import known
from envdoctor.model.loading import Stage, VariableChange
from envdoctor.model.versions import major, release
from envdoctor.probes.examination import Examination
from envdoctor.probes.packs import probe_torch

_LIBRARY = re.compile(r"""["'](\w+)["']\s*[:,]\s*["'](lib[\w-]+\.so[^"']*)["'](,\s*required=False)?""")
_AFTER_SUCCESS = re.compile(r"""if ["']([^"'\n]+)["'] not in _maps:(.*?)\n\s*except""", re.DOTALL)
_FUNCTIONS = re.compile(r"^def (?:_get_cuda_dep_paths|_preload_cuda_\w+|_load_global_deps)\(.*\n(?:[ )].*\n|\n)*", re.M)
_OWN_SYMBOLS = (b"_ZN2at", b"_ZNK2at", b"_ZN3c10", b"_ZNK3c10", b"_ZN5torch", b"_ZNK5torch")
_CUDNN_PARTS = {
    "libcudnn.so.8": ("ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"),
    "libcudnn.so.9": ("graph", "ops", "cnn", "adv", "engines_precompiled", "engines_runtime_compiled", "heuristic"),
}
# Some distributions of cuDNN leave these out.
_OPTIONAL_CUDNN_PARTS = ("engines_precompiled", "engines_runtime_compiled", "heuristic")


class _Preload(NamedTuple):
    folder: str
    pattern: str
    required: bool


class Emulator:
    """Can repeat the import under other variables, without reading any file again."""

    def __init__(self, examination: Examination, files: Files, program: ElfFile) -> None:
        self._host = host = examination.host
        self._sys_path = examination.python.sys_path
        self.torch = torch = known(examination.result(probe_torch))
        self.folder = (torch and torch.folder) or ""
        tag = examination.python.tag.replace(".", "")
        patterns = (f"_C.cpython-{tag}-*.so", "_C.abi3.so", "_C.so") if self.folder else ()
        modules = (f"{self.folder}/{name}" for pattern in patterns for name in host.list_dir(self.folder, pattern))
        self.module = next(modules, None)
        self._cuda_major = major(torch.cuda if torch else None)
        source = self.module and host.read_text(f"{self.folder}/__init__.py")
        self._preloading_code = re.sub(r"(?m)^\s*#.*$", "", "".join(_FUNCTIONS.findall(source or "")))
        self._start = partial(
            start,
            program,
            glibc=release(examination.markers["glibc"]),
            files=files,
            cache=LdCache(host.system_path("/etc/ld.so.cache")),
            preloads=host.read_text(host.system_path("/etc/ld.so.preload")) or "",
            last_resort=self._rocm_sdk_folders(),
        )

    def import_torch(self, change: VariableChange | None = None) -> LoadOutcome:
        """Without torch, the process is the bare interpreter. If torch fails, it is what had been loaded by then."""
        environ = {**self._host.environ, change.name: change.value or ""} if change else self._host.environ
        process = self._start(environ)
        if self.module is None:
            return LoadOutcome(process)
        if environ.get("TORCH_USE_RTLD_GLOBAL"):
            return process.load(self.module, make_global=True, lazy=True)
        outcome = self._load_global_deps(process)
        return outcome if outcome.faults else _load_part_of_torch(outcome.process, self.module)

    def first_use(self, stage: Stage, process: Process) -> LoadOutcome:
        """What a CUDA build loads only for that feature. An absent driver is none of its faults."""
        loads = list(self._loads_for(stage, process))
        faults = tuple(fault for load in loads for fault in load.faults if fault.name != "libcuda.so.1")
        scope = tuple(library for load in loads for library in load.scope)
        return LoadOutcome(loads[-1].process if loads else process, faults, scope)

    def _loads_for(self, stage: Stage, process: Process) -> Iterator[LoadOutcome]:
        bridge, linalg = f"{self.folder}/lib/libcaffe2_nvrtc.so", f"{self.folder}/lib/libtorch_cuda_linalg.so"
        if stage == "cudnn" and (cudnn := cudnn_of(process)):
            yield from _cudnn_parts(process, cudnn)
        elif stage == "nvrtc" and isinstance(file := process.read(bridge), ElfFile):
            for name in (name for name in file.needed if name.startswith("libnvrtc")):
                outcome = process.load(name, caller=process.by_name.get("libtorch_cpu.so"), check_symbols=False)
                # Failing that, torch tries its bridge, which has a search path of its own.
                yield process.load(bridge, check_symbols=False) if outcome.faults else outcome
        elif stage == "linalg" and isinstance(process.read(linalg), ElfFile):
            yield _load_part_of_torch(process, linalg)

    def _rocm_sdk_folders(self) -> list[str]:
        """AMD's own wheels have rocm_sdk preload its libraries. Searching its folders last comes to the same."""
        if not self.folder or not self._host.exists(f"{self.folder}/_rocm_init.py"):
            return []
        return [
            f"{entry}/{name}/{folder}"
            for entry in self._sys_path
            for name in self._host.list_dir(entry, "_rocm_sdk_*")
            for folder in ("lib", "lib/host-math/lib", "lib/rocm_sysdeps/lib", "lib/llvm/lib")
        ]

    def _load_global_deps(self, process: Process) -> LoadOutcome:
        path = f"{self.folder}/lib/libtorch_global_deps.so"
        # An editable install keeps its libraries elsewhere, where its module's RPATH finds them.
        if not (self._host.exists(path) or os.path.dirname(self.folder).endswith("-packages")):
            return LoadOutcome(process)
        first = process.load(path, make_global=True)
        after_failure, trigger, after_success = _read_preloads(self._preloading_code)
        if not first.faults:
            mapped = (self._host.real_path(each.path) for each in first.process.libraries if "cudart" in each.path)
            if trigger and any(trigger in each for each in mapped):
                return LoadOutcome(self._preload(first.process, after_success, first).process)
            return first
        if not any(preload.pattern.partition(".")[0] in str(first.faults[0]) for preload in after_failure):
            return first
        preloaded = self._preload(process, after_failure, first)
        return preloaded if preloaded.faults else preloaded.process.load(path, make_global=True)

    def _preload(self, process: Process, preloads: Sequence[_Preload], first: LoadOutcome) -> LoadOutcome:
        """Stops at the first that fails. If that is because it is not installed, the first error is the telling one."""
        for preload in preloads:
            if path := self._locate(preload):
                outcome = process.load(path)
                if outcome.faults:
                    return outcome
                process = outcome.process
            elif preload.required:
                return replace(first, process=process)
        return LoadOutcome(process)

    def _locate(self, preload: _Preload) -> str | None:
        layouts = [f"nvidia/{preload.folder}/lib"]
        layouts += [f"nvidia/cu{self._cuda_major}/lib"] if 'f"cu{' in self._preloading_code else []
        layouts += [f"{preload.folder}/lib"] if "join(path, lib_folder" in self._preloading_code else []
        folders = (f"{entry}/{layout}" for entry in self._sys_path for layout in layouts)
        paths = (f"{folder}/{name}" for folder in folders for name in self._host.list_dir(folder, preload.pattern))
        return next(paths, None)


def _read_preloads(code: str) -> tuple[list[_Preload], str | None, list[_Preload]]:
    """What torch loads when libtorch_global_deps.so fails with an error that names one of them.

    Then, for when it loads: what the path of some loaded file must contain, and what torch loads in that case.
    """
    success = _AFTER_SUCCESS.search(code)
    if not success:
        return _listed(code), None, []
    after_failure, after_success = _listed(code.replace(success[0], "")), _listed(success[2])
    if not after_success and "_preload_cuda_deps(" in success[2]:
        strict = "required=False" not in success[2]
        after_success = [each._replace(required=each.required and strict) for each in after_failure]
    return after_failure, success[1], after_success


def _listed(code: str) -> list[_Preload]:
    return [_Preload(folder, pattern, not optional) for folder, pattern, optional in _LIBRARY.findall(code)]


def cudnn_of(process: Process) -> FoundLibrary | None:
    return next((process.by_name[name] for name in _CUDNN_PARTS if name in process.by_name), None)


def _cudnn_parts(process: Process, cudnn: FoundLibrary) -> Iterator[LoadOutcome]:
    soname = next(name for name in _CUDNN_PARTS if process.by_name.get(name) is cudnn)
    # cuDNN asks for its exact release first.
    exact = os.path.basename(os.path.realpath(cudnn.path))
    suffixes = dict.fromkeys(name.partition(".so")[2] for name in (exact, soname))
    home = os.path.dirname(cudnn.path)
    for part in _CUDNN_PARTS[soname]:
        for name in (f"libcudnn_{part}.so{suffix}" for suffix in suffixes):
            outcome = process.load(name, caller=cudnn, check_symbols=False)
            if outcome.scope:
                break
        parts = (library for library in outcome.scope if library.name.startswith("libcudnn"))
        if any(os.path.dirname(library.path) != home for library in parts):
            outcome = process.load(name, caller=cudnn)
        if outcome.scope or part not in _OPTIONAL_CUDNN_PARTS or outcome.faults[0].kind != "not-found":
            yield outcome
        process = outcome.process


def is_part_of_torch(library: FoundLibrary) -> bool:
    return os.path.basename(library.path).startswith(("libtorch", "libc10"))


def _load_part_of_torch(process: Process, path: str) -> LoadOutcome:
    """Most references are from one of torch's libraries to another, and need no check if all come from one folder."""
    mapped = process.load(path, check_symbols=False)
    if mapped.faults:
        return mapped
    own = filter(is_part_of_torch, mapped.scope)
    folders = {os.path.normpath(os.path.dirname(library.path)) for library in own}
    return process.load(path, assumed=_OWN_SYMBOLS if len(folders) == 1 else ())
