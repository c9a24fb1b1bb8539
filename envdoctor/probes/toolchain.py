"""CUDA toolkits and host compilers, found as torch, Triton and nvcc find them."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from envdoctor.model.toolchain import Compiler, Toolchain, Toolkit
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.process import Completed
from envdoctor.probes.system import operating_system

_INCLUDE_VARIABLES = ("CUDA_INC_PATH", "CPATH", "CPLUS_INCLUDE_PATH")
_MOST_TOOLKITS = 12
# The conditions under which host_config.h refuses a compiler.
_REFUSALS = {
    "gcc": re.compile(r"^#if __GNUC__ (>=?) (\d+)\s+#error", re.MULTILINE),
    "clang": re.compile(r"^#if \(__clang_major__ (>=?) +(\d+)\).*\s+#error -- unsupported clang", re.MULTILINE),
    "msvc": re.compile(r"^#if .*_MSC_VER (>=?) (\d{4})\s+#error", re.MULTILINE),
}
_TORCH_FLOORS = {
    "gcc": re.compile(r"__GNUC__ < (\d+)\s+#error"),
    "clang": re.compile(r"__clang_major__ < (\d+)\s+#error"),
}
_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
_BANNERS = {
    "clang": re.compile(r"clang version (\d[\d.]*)"),
    "gcc": re.compile(r"^gcc version (\d[\d.]*)", re.MULTILINE),
    "msvc": re.compile(r"Microsoft.* (\d+\.\d+\.\d[\d.]*)"),
}
_CCBIN = re.compile(r"""(?:^|\s)(?:-ccbin|--compiler-bindir)[=\s]+("[^"]+"|'[^']+'|\S+)""")


@probe("toolchain")
def probe_toolchain(examination: Examination) -> Toolchain:
    host, windows = examination.host, operating_system(examination) == "windows"
    chosen = _chosen_home(host, windows)
    toolkit = _toolkit(host, *chosen) if chosen else None
    compilers, environ = _Compilers(host, windows), host.environ
    c_compiler = compilers.choose({"CC": environ.get("CC")}, "gcc", "clang")
    cxx_compiler = compilers.choose({"CXX": environ.get("CXX")}, "c++", "g++")
    # torch passes CC as `-ccbin`. Of several, nvcc takes the last, and any of them before NVCC_CCBIN.
    for_nvcc = {
        "NVCC_APPEND_FLAGS": _ccbin(environ.get("NVCC_APPEND_FLAGS", "")),
        "CC": None if windows else environ.get("CC"),
        "NVCC_PREPEND_FLAGS": _ccbin(environ.get("NVCC_PREPEND_FLAGS", "")),
        "NVCC_CCBIN": environ.get("NVCC_CCBIN"),
    }
    nvcc_compiler = compilers.choose(for_nvcc, "gcc") if toolkit and toolkit.nvcc else None
    standard, oldest = torch_needs(host, examination.python.modules.get("torch"))
    scripts = os.path.dirname(examination.executable)
    return Toolchain(
        toolkit=toolkit,
        other_toolkits=_other_toolkits(examination, toolkit),
        c_compiler=c_compiler,
        cxx_compiler=cxx_compiler,
        nvcc_compiler=nvcc_compiler,
        broken_variables=tuple(dict.fromkeys(compilers.broken_variables)),
        cxx_standard=standard,
        oldest_compilers=oldest,
        cmake=host.which("cmake") or _program(host, scripts, "cmake"),
        ninja=host.which("ninja") or _program(host, scripts, "ninja"),
    )


def _chosen_home(host: Host, windows: bool) -> tuple[str, str] | None:
    """torch's `_find_cuda_home`, which neither checks a variable's folder nor follows a link to nvcc."""
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := host.environ.get(variable):
            return home, variable
    if nvcc := host.which("nvcc"):
        return _home_of(nvcc), "PATH"
    defaults = _folders(host, _windows_toolkits(host), "v*.*") if windows else [host.system_path("/usr/local/cuda")]
    return (defaults[0], "default") if defaults and host.exists(defaults[0]) else None


def _other_toolkits(examination: Examination, chosen: Toolkit | None) -> tuple[Toolkit, ...]:
    host = examination.host
    seen = {host.real_path(chosen.home)} if chosen and chosen.home else set()
    homes = []
    for home in _candidate_homes(examination):
        has_tools = any(_program(host, os.path.join(home, "bin"), name) for name in ("nvcc", "ptxas"))
        if has_tools and (real := host.real_path(home)) not in seen:
            seen.add(real)
            homes.append(home)
    return tuple(_toolkit(host, home) for home in homes[:_MOST_TOOLKITS])


def _candidate_homes(examination: Examination) -> Iterator[str]:
    host, python = examination.host, examination.python
    for prefix in filter(None, (python.prefix, host.environ.get("CONDA_PREFIX"))):
        yield from (prefix, os.path.join(prefix, "Library"))
    yield from _folders(host, host.system_path("/usr/local"), "cuda-*.*")
    yield from _folders(host, host.system_path("/opt"), "cuda*")
    yield from _folders(host, _windows_toolkits(host), "v*.*")
    yield from map(host.system_path, ("/usr/local/cuda", "/usr"))
    yield from filter(None, [host.environ.get("CUDA_PATH")])
    if nvcc := host.which("nvcc"):
        yield _home_of(host.real_path(nvcc))
    for folder in filter(None, (python.site_packages, python.user_site)):
        yield from _folders(host, os.path.join(folder, "nvidia"), "cu[0-9][0-9]")
        yield os.path.join(folder, "nvidia", "cuda_nvcc")


def _toolkit(host: Host, home: str, chosen_by: str | None = None) -> Toolkit:
    programs = os.path.join(home, "bin")
    nvcc = _program(host, programs, "nvcc")
    includes = [os.path.join(folder, "include") for folder in (home, *_folders(host, os.path.join(home, "targets")))]
    configs = [os.path.join(folder, "crt", "host_config.h") for folder in includes]
    if chosen_by:
        includes += [folder for name in _INCLUDE_VARIABLES for folder in host.environ.get(name, "").split(os.pathsep)]
    banner = host.ask([nvcc, "--version"]) if nvcc else Completed(None)
    release = re.search(r"release (\d+\.\d+)", banner.stdout)
    return Toolkit(
        version=release[1] if release else None,
        timed_out=banner.timed_out,
        home=home,
        ptxas=_program(host, programs, "ptxas"),
        nvcc=nvcc,
        chosen_by=chosen_by,
        has_headers=any(host.is_file(os.path.join(folder, "cuda_runtime.h")) for folder in includes if folder),
        newest_compilers=_newest_compilers(next(filter(None, map(host.read_text, configs)), "")),
    )


def _newest_compilers(host_config: str) -> dict[str, str]:
    limits = {}
    for family, refusal in _REFUSALS.items():
        if found := refusal.search(host_config):
            newest = int(found[2]) - (found[1] == ">=")
            limits[family] = f"{newest // 100}.{newest % 100}" if family == "msvc" else str(newest)
    return limits


def torch_needs(host: Host, folder: str | None) -> tuple[int | None, dict[str, str]]:
    if folder is None:
        return None, {}
    builder = host.read_text(os.path.join(folder, "utils", "cpp_extension.py")) or ""
    header = host.read_text(os.path.join(folder, "include", "c10", "util", "C++17.h")) or ""
    standard = max(map(int, re.findall(r"-std=c\+\+(\d\d)['\"]", builder)), default=None)
    return standard, {family: found[1] for family, floor in _TORCH_FLOORS.items() if (found := floor.search(header))}


def _windows_toolkits(host: Host) -> str:
    return os.path.join(host.system_path(""), "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA")


def _home_of(nvcc: str) -> str:
    return os.path.dirname(os.path.dirname(nvcc))


def _folders(host: Host, parent: str, pattern: str = "*") -> list[str]:
    return [os.path.join(parent, name) for name in host.list_dir(parent, pattern)]


def _program(host: Host, folder: str, name: str) -> str | None:
    return next(filter(host.is_file, (os.path.join(folder, name + suffix) for suffix in ("", ".exe"))), None)


class _Compilers:
    """Asks each program for its version once."""

    def __init__(self, host: Host, windows: bool) -> None:
        self.host, self._windows, self._identify = host, windows, cache(self._ask)
        self.broken_variables: list[str] = []

    def choose(self, commands: dict[str, str | None], *defaults: str) -> Compiler | None:
        defaults = ("cl",) if self._windows else defaults
        for variable, command in commands.items():
            if command:
                path = self._locate(os.path.join(command, defaults[0]) if self.host.is_dir(command) else command)
                if path and (compiler := self._identify(path)):
                    return replace(compiler, chosen_by=variable)
                self.broken_variables.append(variable)
                return None
        on_path = filter(None, map(self.host.which, defaults))
        return next(filter(None, map(self._identify, on_path)), None)

    def _locate(self, command: str) -> str | None:
        """The compiler in a command such as `ccache gcc -pthread`."""
        if path := self.host.which(command):
            return path
        for word in re.findall(r""""[^"]+"|'[^']+'|\S+""", command):
            path = self.host.which(word.strip("\"'"))
            if path is None or os.path.splitext(os.path.basename(path))[0] not in _LAUNCHERS:
                return path
        return None

    def _ask(self, path: str) -> Compiler | None:
        # Without the developer tools, macOS's /usr/bin/cc is a stub that opens an installer.
        selector = self.host.system_path("/usr/bin/xcode-select")
        if path.startswith("/usr/bin/") and self.host.is_file(selector):
            selected = self.host.ask([selector, "-p"])
            if selected.failure:
                return Compiler("other", path=path) if selected.timed_out else None
        answer = self.host.ask([path, "-v"], env={"CCACHE_DISABLE": "1"})
        for family, banner in _BANNERS.items():
            if found := banner.search(answer.output):
                return Compiler(family, found[1], path)
        never_ran = answer.returncode in (126, 127) or (answer.returncode is None and not answer.timed_out)
        return None if never_ran else Compiler("other", path=path)


def _ccbin(flags: str) -> str | None:
    found = _CCBIN.findall(flags)
    return found[-1].strip("\"'") if found else None
