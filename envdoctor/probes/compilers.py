"""Host compilers, found as torch, Triton and nvcc find them."""

import os
import re
from dataclasses import dataclass, field

from envdoctor.model.toolchain import Compiler
from envdoctor.probes.host import Host

_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
_BANNERS = {
    "clang": re.compile(r"clang version (\d[\d.]*)"),
    "gcc": re.compile(r"^gcc version (\d[\d.]*)", re.MULTILINE),
    "msvc": re.compile(r"Microsoft.* (\d+\.\d+\.\d[\d.]*)"),
}
_CCBIN = re.compile(r"""(?:^|\s)(?:-ccbin|--compiler-bindir)[=\s]+("[^"]+"|'[^']+'|\S+)""")


@dataclass
class Compilers:
    """Asks each program for its version once."""

    host: Host
    windows: bool
    broken_variables: list[str] = field(default_factory=list)
    _identities: dict[str, tuple[str, str | None] | None] = field(default_factory=dict)

    def c(self) -> Compiler | None:
        return self._choose({"CC": self.host.environ.get("CC")}, "gcc", "clang")

    def cxx(self) -> Compiler | None:
        return self._choose({"CXX": self.host.environ.get("CXX")}, "c++", "g++")

    def for_nvcc(self) -> Compiler | None:
        """torch passes CC as `-ccbin`. Of several, nvcc takes the last, and any of them before NVCC_CCBIN."""
        environ = self.host.environ
        commands = {
            "NVCC_APPEND_FLAGS": _ccbin(environ.get("NVCC_APPEND_FLAGS", "")),
            "CC": None if self.windows else environ.get("CC"),
            "NVCC_PREPEND_FLAGS": _ccbin(environ.get("NVCC_PREPEND_FLAGS", "")),
            "NVCC_CCBIN": environ.get("NVCC_CCBIN"),
        }
        return self._choose(commands, "gcc")

    def _choose(self, commands: dict[str, str | None], *defaults: str) -> Compiler | None:
        defaults = ("cl",) if self.windows else defaults
        for variable, command in commands.items():
            if command:
                program = os.path.join(command, defaults[0]) if self.host.is_dir(command) else command
                compiler = self._identify(self._locate(program), variable)
                if compiler is None and variable not in self.broken_variables:
                    self.broken_variables.append(variable)
                return compiler
        return next(filter(None, (self._identify(self.host.which(name), None) for name in defaults)), None)

    def _locate(self, command: str) -> str | None:
        """The compiler in a command such as `ccache gcc -pthread`."""
        if path := self.host.which(command):
            return path
        for word in re.findall(r""""[^"]+"|'[^']+'|\S+""", command):
            path = self.host.which(word.strip("\"'"))
            if path is None or os.path.splitext(os.path.basename(path))[0] not in _LAUNCHERS:
                return path
        return None

    def _identify(self, path: str | None, variable: str | None) -> Compiler | None:
        if path is None:
            return None
        if path not in self._identities:
            self._identities[path] = self._ask(path)
        identity = self._identities[path]
        return Compiler(*identity, path, variable) if identity else None

    def _ask(self, path: str) -> tuple[str, str | None] | None:
        # Without the developer tools, macOS's /usr/bin/cc is a stub that opens an installer.
        selector = self.host.system_path("/usr/bin/xcode-select")
        if path.startswith("/usr/bin/") and self.host.is_file(selector):
            selected = self.host.ask([selector, "-p"])
            if selected.failure:
                return ("other", None) if selected.timed_out else None
        answer = self.host.ask([path, "-v"], env={"CCACHE_DISABLE": "1"})
        for family, banner in _BANNERS.items():
            if found := banner.search(answer.output):
                return family, found[1]
        never_ran = answer.returncode in (126, 127) or (answer.returncode is None and not answer.timed_out)
        return None if never_ran else ("other", None)


def _ccbin(flags: str) -> str | None:
    found = _CCBIN.findall(flags)
    return found[-1].strip("\"'") if found else None
