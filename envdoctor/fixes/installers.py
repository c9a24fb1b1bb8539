"""The command lines of the installers that change an environment directly: pip, uv and conda."""

from collections.abc import Mapping, Sequence
from dataclasses import field

from envdoctor.catalogue import own_index
from envdoctor.errors import UsageError
from envdoctor.fixes.conda import Conda
from envdoctor.fixes.steps import PackageStep
from envdoctor.frozen import frozen
from envdoctor.model.fact import known
from envdoctor.model.fix import CONDA_FORGE, Install, InstallWithConda, Rebuild, Uninstall
from envdoctor.model.python import Interpreter
from envdoctor.model.snapshot import Snapshot

_CONDA_CHANNELS = {CONDA_FORGE: ["-c", CONDA_FORGE], "pytorch": ["-c", "pytorch", "-c", "nvidia"]}
_GET_PIP = "https://bootstrap.pypa.io/get-pip.py"

# A program and its arguments. One that needs a variable begins with `env NAME=value`, whatever the system.
Command = list[str]


@frozen
class Installer:
    python: Interpreter
    uses_uv: bool = False
    conda: Conda = field(default_factory=Conda)

    @classmethod
    def of(cls, snapshot: Snapshot, conda_records: Mapping[str, tuple[str, str]] | None = None) -> "Installer":
        python, torch = known(snapshot.python) or Interpreter(""), snapshot.distribution("torch")
        by_uv = python.made_by_uv or (torch is not None and torch.installer == "uv")
        has_uv = "uv" in python.installers
        has_pip = "pip" in python.modules or bool(python.pip_lender and not has_uv)
        uses_uv = (by_uv and (has_uv or not has_pip)) or (has_uv and not has_pip)
        return cls(python, uses_uv, Conda.of(snapshot, conda_records or {}))

    @property
    def executable(self) -> str:
        return self.python.executable or "python"

    @property
    def lacks_pip(self) -> bool:
        """pip is the one to use, and has to be bootstrapped first."""
        python = self.python
        return bool(python.executable) and not (self.uses_uv or python.pip_lender or "pip" in python.modules)

    @property
    def bootstrap(self) -> list[Command]:
        if not self.lacks_pip:
            return []
        if self.python.embedded:
            # In Windows PowerShell, `curl` alone is another command.
            return [["curl.exe", "-fsSLO", _GET_PIP], [self.executable, "get-pip.py"]]
        return [[self.executable, "-m", "ensurepip"]]

    def require_pip_at_hand(self) -> None:
        """envdoctor itself runs no script from the network."""
        if self.lacks_pip and self.python.embedded:
            raise UsageError(
                f"{self.executable} is an embedded Python without pip; put uv on PATH, "
                f"run envdoctor with a Python that has pip, or run {_GET_PIP} with this one first"
            )

    def pip(self, verb: str) -> Command:
        if self.uses_uv:
            return ["uv", "pip", verb, "--python", self.executable]
        if lender := self.python.pip_lender:
            return [lender, "-m", "pip", "--python", self.executable, verb]
        return [self.executable, "-m", "pip", verb]

    def commands(self, step: PackageStep | InstallWithConda) -> list[Command]:
        match step:
            case Uninstall(names):
                condas = [name for name in names if name in self.conda.distributions]
                others = [name for name in names if name not in condas]
                return self._conda("remove", ["--force"], self.conda.packages_of(condas)) + self._uninstall(others)
            case Rebuild(name, version, archs):
                afresh = ["--reinstall", "--no-cache"] if self.uses_uv else ["--force-reinstall", "--no-cache-dir"]
                from_source = ["--no-deps", "--no-build-isolation", "--no-binary", name]
                commands = self._pip("install", [*afresh, *from_source], [f"{name}=={version}"])
                return [["env", archs, *command] for command in commands] if archs else commands
            case InstallWithConda(specs, channel, reinstall):
                return self._conda_install(list(specs), channel, reinstall, self.conda.cuda_override())
            case Install():
                channel = step.channel or self.python.conda_channel
                return [
                    *self._conda("remove", ["--force"], self.conda.in_the_way_of(step)),
                    *self._conda_install(
                        self.conda.specs(step), channel, step.reinstall, self.conda.cuda_override(step)
                    ),
                    *self._install_wheels(step),
                ]

    def _uninstall(self, names: list[str]) -> list[Command]:
        return self._pip("uninstall", [] if self.uses_uv else ["-y"], names)

    def _install_wheels(self, step: Install) -> list[Command]:
        pins = [f"{name}=={version}" for name, version in step.versions.items() if not self.conda.installs(name, step)]
        if not pins:
            return []
        options = ["--reinstall" if self.uses_uv else "--force-reinstall"] if step.reinstall else []
        if step.reinstall or step.exact:
            options.append("--no-deps")
        index = ["--index-url", step.index] if step.index else []
        makers = dict.fromkeys(filter(None, map(own_index, pins)))
        extra = [word for url in makers for word in ("--extra-index-url", url)]
        return self._pip("install", options, [*pins, *index, *extra, *self.index_strategy(extra)])

    def index_strategy(self, options: Sequence[str]) -> list[str]:
        """Without it, uv looks no further than the first index that has any release of a package."""
        has_several = any(option.startswith("--extra-index-url") for option in options)
        return ["--index-strategy", "unsafe-best-match"] if has_several and self.uses_uv else []

    def _pip(self, verb: str, options: list[str], packages: list[str]) -> list[Command]:
        return [[*self.pip(verb), *options, *packages]] if packages else []

    def _conda_install(self, specs: list[str], channel: str | None, again: bool, cuda: str | None) -> list[Command]:
        if not specs:
            return []
        channels = _CONDA_CHANNELS.get(channel or "", [])
        options = [*channels, "--force-reinstall"] if again else channels
        [command] = self._conda("install", options, specs if again else self.conda.holding_torch(specs))
        return [with_cuda_override(command, cuda)]

    def _conda(self, verb: str, options: list[str], packages: list[str]) -> list[Command]:
        program = next((name for name in self.python.installers if name != "uv"), "conda")
        prefix = ["--prefix", self.python.prefix] if self.python.prefix and self.python.kind == "conda" else []
        return [[program, verb, "--yes", *prefix, *options, *packages]] if packages else []


def with_cuda_override(command: Command, cuda: str | None) -> Command:
    return ["env", f"CONDA_OVERRIDE_CUDA={cuda}", *command] if cuda else command


def split_variables(command: Command) -> tuple[dict[str, str], Command]:
    """The variable that a command sets, if any, and the program with its arguments."""
    if command[0] != "env":
        return {}, command
    name, _, value = command[1].partition("=")
    return {name: value}, command[2:]
