"""`import torch` and what it loads at first use, followed through glibc's loader without running it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.faults import LoaderFault
from envdoctor.binaries.process import LoadOutcome, Process, start
from envdoctor.binaries.search import Files, FoundLibrary, LdCache
from envdoctor.frozen import frozen
from envdoctor.model.fact import Unknown, known
from envdoctor.model.loading import Stage
from envdoctor.model.versions import release
from envdoctor.plugin import probe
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


@frozen
class Preload:
    folder: str
    pattern: str
    required: bool = True


@frozen
class Preloading:
    # When libtorch_global_deps.so fails with an error that names one of them.
    after_failure: tuple[Preload, ...] = ()
    # When it loads, and the path of some loaded file contains `trigger`.
    after_success: tuple[Preload, ...] = ()
    trigger: str | None = None
    # Templates of the folders that are searched under each entry of sys.path.
    layouts: tuple[str, ...] = ()


def _read_preloading(source: str) -> Preloading:
    """`source` is that of torch/__init__.py."""
    code = re.sub(r"(?m)^\s*#.*$", "", "".join(_FUNCTIONS.findall(source)))
    success = _AFTER_SUCCESS.search(code)
    after_failure = _listed(code.replace(success[0], "") if success else code)
    after_success = _listed(success[2]) if success else ()
    if success and not after_success and "_preload_cuda_deps(" in success[2]:
        strict = "required=False" not in success[2]
        after_success = tuple(Preload(each.folder, each.pattern, each.required and strict) for each in after_failure)
    layouts = ["nvidia/{folder}/lib"]
    layouts += ["nvidia/cu{major}/lib"] if 'f"cu{' in code else []
    layouts += ["{folder}/lib"] if "join(path, lib_folder" in code else []
    return Preloading(after_failure, after_success, success[1] if success else None, tuple(layouts))


def _listed(code: str) -> tuple[Preload, ...]:
    return tuple(Preload(folder, pattern, not optional) for folder, pattern, optional in _LIBRARY.findall(code))


@frozen
class TorchProcess:
    """The examined interpreter after `import torch`. Branch from it with `process.load(path)`, from any thread."""

    # Without torch, the bare interpreter; if torch fails, what had been loaded by then.
    process: Process
    emulator: "Emulator"
    imported: bool = False
    # The dlopen that stops the import.
    failure: LoadOutcome | None = None

    @property
    def faults(self) -> tuple[LoaderFault, ...]:
        return self.failure.faults if self.failure else ()

    @property
    def libraries(self) -> tuple[FoundLibrary, ...]:
        """Those loaded, and those that the failing dlopen had found."""
        return tuple(dict.fromkeys((*self.process.libraries, *(self.failure.scope if self.failure else ()))))

    @property
    def cudnn(self) -> FoundLibrary | None:
        return next((self.process.by_name[name] for name in _CUDNN_PARTS if name in self.process.by_name), None)

    @cached_property
    def later(self) -> dict[Stage, list[LoadOutcome]]:
        """What a CUDA build loads only at the first use of a feature. An absent driver is none of their faults."""
        loads: dict[Stage, list[LoadOutcome]] = {}
        for stage, outcome in self._at_first_use() if self.imported else ():
            faults = tuple(fault for fault in outcome.faults if fault.name != "libcuda.so.1")
            loads.setdefault(stage, []).append(replace(outcome, faults=faults))
        return loads

    def _at_first_use(self) -> Iterator[tuple[Stage, LoadOutcome]]:
        process, folder = self.process, f"{self.emulator.folder}/lib"
        if self.cudnn:
            yield from (("cudnn", outcome) for outcome in _cudnn_parts(process, self.cudnn))
        bridge, linalg = f"{folder}/libcaffe2_nvrtc.so", f"{folder}/libtorch_cuda_linalg.so"
        for name in file.needed if isinstance(file := process.read(bridge), ElfFile) else ():
            if name.startswith("libnvrtc"):
                outcome = process.load(name, caller=process.by_name.get("libtorch_cpu.so"), check_symbols=False)
                # Failing that, torch tries its bridge, which has a search path of its own.
                yield "nvrtc", process.load(bridge, check_symbols=False) if outcome.faults else outcome
        if isinstance(process.read(linalg), ElfFile):
            yield "linalg", _load_part_of_torch(process, linalg)


def _cudnn_parts(process: Process, cudnn: FoundLibrary) -> Iterator[LoadOutcome]:
    soname = next(name for name in _CUDNN_PARTS if process.by_name.get(name) is cudnn)
    # cuDNN asks for its exact release first.
    suffixes = dict.fromkeys(
        name.partition(".so")[2] for name in (os.path.basename(os.path.realpath(cudnn.path)), soname)
    )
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


@probe("process")
def probe_process(examination: Examination) -> TorchProcess | Unknown:
    if not examination.markers.get("glibc"):
        return Unknown("the dynamic loader is followed only on Windows, and on Linux with glibc")
    files, python = Files(), examination.python
    # What was named may be a script that starts the real one, as pyenv's are.
    for path in (python.base_executable, f"{python.base_prefix}/bin/python{python.tag}"):
        if path and isinstance(program := files.read(path), ElfFile):
            return Emulator(examination, files, program).import_torch()
    return Unknown("the interpreter is not a dynamically linked 64-bit program")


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


class Emulator:
    """Can repeat the import under other variables, without reading any file again."""

    def __init__(self, examination: Examination, files: Files, program: ElfFile) -> None:
        self._examination, self._files, self._program = examination, files, program
        self._host = host = examination.host
        self._cache = LdCache(host.system_path("/etc/ld.so.cache"))
        self._system_preloads = host.read_text(host.system_path("/etc/ld.so.preload")) or ""
        torch = known(examination.result(probe_torch))
        self.folder = torch.folder if torch else None
        self._cuda_major = ((torch and torch.cuda) or "").partition(".")[0]
        self._preloading = _read_preloading((self.folder and host.read_text(f"{self.folder}/__init__.py")) or "")

    def import_torch(self, changes: Mapping[str, str | None] | None = None) -> TorchProcess:
        environ = {name: value for name, value in {**self._host.environ, **(changes or {})}.items() if value}
        process = start(
            self._program,
            environ,
            glibc=release(self._examination.markers["glibc"]),
            files=self._files,
            cache=self._cache,
            preloads=self._system_preloads,
            last_resort=self._rocm_sdk_folders(),
        )
        module = self._module()
        if module is None:
            return TorchProcess(process, self)
        if environ.get("TORCH_USE_RTLD_GLOBAL"):
            outcome = process.load(module, make_global=True, lazy=True)
        else:
            outcome = self._load_global_deps(process)
            outcome = outcome if outcome.faults else _load_part_of_torch(outcome.process, module)
        return TorchProcess(outcome.process, self, not outcome.faults, outcome if outcome.faults else None)

    def _module(self) -> str | None:
        tag = self._examination.python.tag.replace(".", "")
        for pattern in (f"_C.cpython-{tag}-*.so", "_C.abi3.so", "_C.so") if self.folder else ():
            for name in self._host.list_dir(f"{self.folder}", pattern):
                return f"{self.folder}/{name}"
        return None

    def _rocm_sdk_folders(self) -> list[str]:
        """AMD's own wheels have rocm_sdk preload its libraries. Searching its folders last comes to the same."""
        if not self.folder or not self._host.exists(f"{self.folder}/_rocm_init.py"):
            return []
        return [
            f"{entry}/{name}/{folder}"
            for entry in self._examination.python.sys_path
            for name in self._host.list_dir(entry, "_rocm_sdk_*")
            for folder in ("lib", "lib/host-math/lib", "lib/rocm_sysdeps/lib", "lib/llvm/lib")
        ]

    def _load_global_deps(self, process: Process) -> LoadOutcome:
        path, plan = f"{self.folder}/lib/libtorch_global_deps.so", self._preloading
        # An editable install keeps its libraries elsewhere, where its module's RPATH finds them.
        if not self.folder or not (self._host.exists(path) or os.path.dirname(self.folder).endswith("-packages")):
            return LoadOutcome(process)
        first = process.load(path, make_global=True)
        if not first.faults:
            mapped = (self._host.real_path(each.path) for each in first.process.libraries if "cudart" in each.path)
            if plan.trigger and any(plan.trigger in each for each in mapped):
                return LoadOutcome(self._preload(first.process, plan.after_success, first).process)
            return first
        if not any(preload.pattern.partition(".")[0] in str(first.faults[0]) for preload in plan.after_failure):
            return first
        preloaded = self._preload(process, plan.after_failure, first)
        return preloaded if preloaded.faults else preloaded.process.load(path, make_global=True)

    def _preload(self, process: Process, preloads: Sequence[Preload], first: LoadOutcome) -> LoadOutcome:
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

    def _locate(self, preload: Preload) -> str | None:
        for entry in self._examination.python.sys_path:
            for layout in self._preloading.layouts:
                folder = f"{entry}/{layout.format(folder=preload.folder, major=self._cuda_major)}"
                for name in self._host.list_dir(folder, preload.pattern):
                    return f"{folder}/{name}"
        return None
