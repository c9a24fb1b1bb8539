"""The command lines of the installers that change an environment directly: pip, uv and conda.

conda must be asked in a way of its own, so that torch stays, or becomes, the build that is meant.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field

from envdoctor.catalogue import own_index
from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.matrix.archs import sm_number
from envdoctor.model.fact import known
from envdoctor.model.fix import CONDA_FORGE, WHEELS, Install, InstallWithConda, Rebuild, Step, Uninstall
from envdoctor.model.python import Interpreter
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.variants import release_of_variant
from envdoctor.model.versions import minor, public

# conda's torch links to conda's own libraries, and so must whatever is compiled against it.
_BUILT_ON_TORCH = ("torch", "torchvision", "torchaudio", "torchcodec", "torchtext", "triton", "xformers", "vllm")
# conda-forge skips many of their patch releases, and declares which torch each build is for.
_PINNED_BY_MINOR = ("torchvision", "torchaudio")
# Empty packages that tie torch to one version or one kind of build.
_SELECTORS = ("pytorch-cpu", "pytorch-gpu", "cpuonly", "pytorch-mutex", "pytorch-cuda")
_CONDA_PACKAGES = {"torch": ("pytorch", "libtorch", *_SELECTORS), "triton": ("triton", "torchtriton")}
_TURING = 75
_CONDA_CHANNELS = {CONDA_FORGE: ["-c", CONDA_FORGE], "pytorch": ["-c", "pytorch", "-c", "nvidia"]}
_GET_PIP = "https://bootstrap.pypa.io/get-pip.py"

# A program and its arguments. One that needs a variable begins with `env NAME=value`, whatever the system.
Command = list[str]


def name_in(spec: str) -> str:
    return re.split("[=<]", spec)[0]


@frozen
class Conda:
    # The distributions that conda installed.
    distributions: frozenset[str] = frozenset()
    # The version and build of each conda package, where the environment is at hand.
    records: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # The CUDA of the installed torch, if that is conda's.
    cuda: str | None = None
    # Whether conda will see the driver that the environment is for. Without one it takes CUDA builds for unusable.
    sees_driver: bool = False
    has_gpu_before_turing: bool = False

    @classmethod
    def of(cls, snapshot: Snapshot, records: Mapping[str, tuple[str, str]]) -> "Conda":
        python, packages, torch = known(snapshot.python), known(snapshot.packages), known(snapshot.torch)
        installed = packages.distributions if packages and python and python.kind == "conda" else ()
        distributions = frozenset(each.name for each in installed if each.installer == "conda")
        return cls(
            distributions,
            records,
            cuda=minor(torch.cuda) if torch and torch.cuda and "torch" in distributions else None,
            sees_driver=snapshot.target is None and isinstance(snapshot.driver, str),
            has_gpu_before_turing=any((sm_number(gpu.arch) or _TURING) < _TURING for gpu in known(snapshot.gpus) or ()),
        )

    def installs(self, name: str, step: Install) -> bool:
        if step.channel:
            return step.channel != WHEELS
        return name in self.distributions or ("torch" in self.distributions and name in _BUILT_ON_TORCH)

    def packages_of(self, names: Iterable[str]) -> list[str]:
        """The conda packages that make up these distributions."""
        packages: list[str] = []
        for name in names:
            candidates = _CONDA_PACKAGES.get(name, (name,))
            packages += [package for package in candidates if package in self.records] or candidates[:1]
        return packages

    def in_the_way_of(self, step: Install) -> list[str]:
        moves_torch = step.channel == CONDA_FORGE and "torch" in step.versions
        return [name for name in _SELECTORS if moves_torch and name in self.records]

    def specs(self, step: Install) -> list[str]:
        specs = []
        for name, version in step.versions.items():
            if not self.installs(name, step):
                continue
            if name == "torch":
                specs += self._torch_specs(version, step)
            elif name in _PINNED_BY_MINOR and step.channel == CONDA_FORGE:
                specs.append(f"{name}={minor(version)}")
            else:
                specs.append(f"{self.packages_of([name])[0]}={public(version)}")
        return specs

    def holding_torch(self, specs: list[str]) -> list[str]:
        """A solver that is free to move torch may settle on a CPU build."""
        moves_torch = any(spec.startswith("pytorch=") for spec in specs)
        return specs if moves_torch or not self.cuda else [*specs, *self._installed_torch()]

    def cuda_override(self, step: Install | None = None) -> str | None:
        """The value for CONDA_OVERRIDE_CUDA, where it is needed."""
        if self.sees_driver:
            return None
        return release_of_variant(step.variant, "cuda") if step and step.channel == CONDA_FORGE else self.cuda

    def _torch_specs(self, version: str, step: Install) -> list[str]:
        if step.channel != CONDA_FORGE:
            return self._installed_torch() or [f"pytorch={public(version)}=*{'cuda' if self.cuda else 'cpu'}*"]
        cuda = release_of_variant(step.variant, "cuda")
        if cuda is None:
            return [f"pytorch={version}=cpu*"]
        # Later cuDNNs have dropped those GPUs, and the solver would take the latest.
        cudnn = ["cudnn<9.11"] if self.has_gpu_before_turing else []
        return [f"pytorch={version}=cuda{cuda.replace('.', '')}*", f"cuda-version={cuda}", *cudnn]

    def _installed_torch(self) -> list[str]:
        version, build = self.records.get("pytorch", ("", ""))
        kind = re.search(r"cuda[\d.]*|cpu", build)
        return [f"pytorch={version}=*{kind[0]}*"] if kind and re.fullmatch(r"[\w.]+", version) else []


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

    def commands(self, step: Step) -> list[Command]:
        match step:
            case Uninstall(names):
                condas = [name for name in names if name in self.conda.distributions]
                others = [name for name in names if name not in condas]
                by_pip = self._pip("uninstall", [] if self.uses_uv else ["-y"], others)
                return self._conda("remove", ["--force"], self.conda.packages_of(condas)) + by_pip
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
        raise ValueError(f"{step} has to be resolved first")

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
