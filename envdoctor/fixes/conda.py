"""What conda must be asked for, so that torch stays, or becomes, the build that is meant."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import field

from envdoctor.frozen import frozen
from envdoctor.matrix.archs import sm_number
from envdoctor.model.fact import known
from envdoctor.model.fix import CONDA_FORGE, WHEELS, Install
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
