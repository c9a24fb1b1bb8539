"""Everything known about one environment. Checks are pure functions of it."""

from collections.abc import Collection, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from envdoctor import catalogue
from envdoctor.frozen import frozen
from envdoctor.model.capability import Basis
from envdoctor.model.codec import INLINE
from envdoctor.model.extensions import Extensions
from envdoctor.model.fact import HARMLESS, INCIDENTAL, NOT_PROBED, PER_NODE, Identifier, Json, Unknown, known
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.imports import Imports
from envdoctor.model.integrity import Integrity
from envdoctor.model.loading import Loading
from envdoctor.model.lock import LockFacts
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.paste import PATHS, Paste, Symptom
from envdoctor.model.python import Distribution, Interpreter, Packages, Unreadable
from envdoctor.model.runtime import GpuCode, Runtime, Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.system import PciDevice, Resources, System
from envdoctor.model.toolchain import Toolchain
from envdoctor.model.triton import Triton
from envdoctor.model.variants import Backend
from envdoctor.pack import Pack

T = TypeVar("T")
Depth = Literal["quick", "default", "deep"]


@frozen
class Crash:
    """A plugin, probe or check of the doctor's own that failed."""

    part: str
    reason: str


def pack_fact_types(names: Collection[str] | None = None) -> dict[str, Any]:
    """Of the packs with these names, or of all."""
    chosen = (pack for name, pack in catalogue.packs().items() if names is None or name in names)
    return {pack.name: _facts_class(pack) | Unknown | None for pack in chosen if has_typed_facts(pack)}


def _facts_class(pack: Pack) -> Any:
    return next(kind for name, kind in vars(pack.part("facts")).items() if name.lower() == pack.name)


def has_typed_facts(pack: Pack) -> bool:
    """A report must open without a plugin, so another maker's facts stay plain JSON."""
    return catalogue.is_built_in(pack) and pack.has("facts")


@frozen
class Snapshot:
    origin: Literal["live", "pasted"] = field(default="live", metadata=INCIDENTAL)
    depth: Depth = field(default="default", metadata=INCIDENTAL)
    target: Target | None = field(default=None, metadata=INCIDENTAL)
    # When there were several, each of them. `target` then has all their GPUs and their oldest driver.
    targets: tuple[Target, ...] = field(default=(), metadata=INCIDENTAL)
    python: Interpreter | Unknown = NOT_PROBED
    system: System | Unknown = NOT_PROBED
    resources: Resources | Unknown = field(default=NOT_PROBED, metadata=PER_NODE)
    # Only those on the allow-list.
    variables: Mapping[str, str] | Unknown = NOT_PROBED
    packages: Packages | Unknown = NOT_PROBED
    torch: Torch | Unknown | None = NOT_PROBED
    triton: Triton | Unknown | None = NOT_PROBED
    integrity: Integrity | Unknown = field(default=NOT_PROBED, metadata=INCIDENTAL)
    loading: Loading | Unknown = NOT_PROBED
    extensions: Extensions | Unknown = field(default=NOT_PROBED, metadata=INCIDENTAL)
    pci: tuple[PciDevice, ...] | Unknown = field(default=NOT_PROBED, metadata=INCIDENTAL)
    nvidia: Nvidia | Unknown = NOT_PROBED
    # The devices of every vendor but NVIDIA.
    other_gpus: tuple[Gpu, ...] | Unknown = field(default=NOT_PROBED, metadata=INCIDENTAL)
    # The facts of the packs that have a `facts.py`, by name. In JSON, and as attributes, they stand beside the others.
    packs: Mapping[Identifier, Any] = field(default_factory=dict, metadata={INLINE: pack_fact_types})
    toolchain: Toolchain | Unknown = field(default=NOT_PROBED, metadata=HARMLESS)
    smoke: tuple[SmokeResult, ...] = field(default=(), metadata=PER_NODE)
    # Error messages that were recognised, in order of appearance.
    symptoms: tuple[Symptom, ...] = field(default=(), metadata=INCIDENTAL)
    # What plugins' probes found, by probe name.
    plugins: Mapping[str, Json | Unknown] = field(default_factory=dict)
    crashes: tuple[Crash, ...] = field(default=(), metadata=INCIDENTAL)
    # What only a reader of a report wants, and no check reads, by label: `CMake version`.
    background: Mapping[str, str] = field(default_factory=dict, metadata=INCIDENTAL)
    redacted: bool = field(default=False, metadata=INCIDENTAL)
    paste: Paste | None = field(default=None, metadata=INCIDENTAL)
    # Each tool or probe that outlasted its deadline: "nvcc gave no answer in 300 s".
    unanswered: tuple[str, ...] = field(default=(), metadata=INCIDENTAL)
    # Those that are needed first, and only the first few.
    unreadable: tuple[Unreadable, ...] = field(default=(), metadata=INCIDENTAL)
    imports: Imports | Unknown = field(default=NOT_PROBED, metadata=INCIDENTAL)
    # It is a short report's: what its findings do not rest on is left out, and proves no absence.
    abridged: bool = field(default=False, metadata=INCIDENTAL)
    gpu_code: tuple[GpuCode, ...] | Unknown = field(default=NOT_PROBED, metadata=INCIDENTAL)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Plugins read a pack's facts by the name that they have in a report."""
            pack = catalogue.packs().get(name)
            if pack is None or not has_typed_facts(pack):
                raise AttributeError(f"a snapshot has no fact {name!r}")
            return self.packs.get(name, NOT_PROBED)

    def facts(self, kind: type[T]) -> T | Unknown | None:
        """Those of the pack that this class is named after."""
        return cast("T | Unknown | None", self.packs.get(kind.__name__.lower(), NOT_PROBED))

    @property
    def runtimes(self) -> tuple[Runtime | Unknown, ...]:
        """torch's first. Files that two packs describe count once."""
        first = self.torch.runtime if isinstance(self.torch, Torch) else self.torch
        others = [facts.runtime for facts in self.packs.values() if hasattr(facts, "runtime")]
        if first is None:
            return tuple(others)
        return (first, *(each for each in others if isinstance(first, Unknown) or each.folder != first.folder))

    @property
    def time_outs(self) -> tuple[str, ...]:
        """All but the smoke tests'. This machine's driver does not count for a target."""
        nvidia = known(self.nvidia)
        if nvidia and nvidia.timed_out and nvidia.failure and not self.target:
            return (nvidia.failure, *self.unanswered)
        return self.unanswered

    @property
    def hindrances(self) -> tuple[str, ...]:
        """What kept the examination from finishing."""
        return (
            *self.unsettled,
            *self.time_outs,
            *(f"{result.action} timed out" for result in self.smoke if result.outcome == "timeout"),
            *(each.reason for each in self.unreadable if each.needed),
            *(f"{each.name} was not checked: {each.reason}" for each in self.known_imports.left_out if each.needed),
        )

    @property
    def _is_only_text(self) -> bool:
        """A live snapshot has a `paste` too, when text stood beside its report."""
        return self.paste is not None and self.origin == "pasted"

    @property
    def host_gpus(self) -> tuple[Gpu, ...] | Unknown:
        """Every accelerator of the examined machine itself, hidden ones too."""
        nvidia = known(self.nvidia)
        if nvidia and nvidia.failure and not nvidia.gpus and not known(self.other_gpus):
            return Unknown(nvidia.failure)
        # Pasted text may speak of the driver and omit its GPUs.
        if nvidia is None or (self._is_only_text and not nvidia.gpus_source):
            unknown = self.nvidia if isinstance(self.nvidia, Unknown) else NOT_PROBED
            return unknown if isinstance(self.other_gpus, Unknown) else self.other_gpus
        return nvidia.gpus + (known(self.other_gpus) or ())

    @property
    def gpus(self) -> tuple[Gpu, ...] | Unknown:
        """The accelerators to judge for: the target's, or else those that torch can see here."""
        if self.target:
            return self.target.gpus or Unknown("no --target-gpu was given")
        gpus = self.host_gpus
        return gpus if isinstance(gpus, Unknown) else tuple(gpu for gpu in gpus if gpu.visible)

    @property
    def driver(self) -> str | Unknown | None:
        """The NVIDIA driver to judge for: the target's, or else this machine's."""
        if self.target:
            return self.target.driver or Unknown("no --target-driver was given")
        if isinstance(self.nvidia, Unknown):
            return self.nvidia
        omitted = self._is_only_text and not self.nvidia.driver_source and self.nvidia.nvml_error is None
        return self.nvidia.driver or (NOT_PROBED if omitted else None)

    @property
    def shows_an_error(self) -> bool:
        paste = self.paste or Paste()
        has_failed = paste.errors or paste.installs or paste.failure or paste.slip
        return bool(has_failed) or any(each.weight != "harmless" for each in self.symptoms)

    @property
    def is_unrecognised(self) -> bool:
        """Pasted text in which there is nothing to judge."""
        return self.paste is not None and set(self.paste.sources) <= {PATHS} and not self.shows_an_error

    @property
    def unsettled(self) -> tuple[str, ...]:
        """Why the input was understood only in part."""
        return self.paste.unsettled if self.paste else ()

    @property
    def lock(self) -> LockFacts | None:
        return self.paste.lock if self.paste else None

    @property
    def ran(self) -> tuple[SmokeResult, ...]:
        """The smoke tests that passed."""
        return tuple(result for result in self.smoke if result.outcome == "passed")

    @property
    def basis(self) -> Basis:
        """That of a finding that rests on these facts."""
        return "inspected" if self.origin == "live" else "documented"

    @property
    def known_system(self) -> System:
        """A plain Linux where the input does not say."""
        return known(self.system) or System("linux")

    @property
    def known_python(self) -> Interpreter:
        """One of which nothing is known, where the input does not say."""
        return known(self.python) or Interpreter("")

    @property
    def known_nvidia(self) -> Nvidia:
        """Empty where the input does not say."""
        return known(self.nvidia) or Nvidia()

    @property
    def known_paste(self) -> Paste:
        """Empty where no text was read."""
        return self.paste or Paste()

    @property
    def backend(self) -> Backend | None:
        """What torch was built for, if that is known."""
        return known(self.torch.backend) if isinstance(self.torch, Torch) else None

    @property
    def known_imports(self) -> Imports:
        """Empty where nothing was imported."""
        return known(self.imports) or Imports()

    @property
    def distributions(self) -> tuple[Distribution, ...]:
        """Those that are known to be installed."""
        return (known(self.packages) or Packages()).distributions

    def distribution(self, name: str) -> Distribution | None:
        """The distribution, if it is known to be installed."""
        packages = known(self.packages)
        return packages.get(name) if packages else None

    def lacks(self, *names: str) -> bool:
        """Whether it is certain that none of these distributions is installed."""
        packages = known(self.packages)
        return packages is not None and packages.complete and not any(map(packages.get, names))

    def torch_for(self, *backends: Backend) -> Torch | None:
        """torch, if it is known to be a build for one of these."""
        torch = known(self.torch)
        return torch if torch and torch.backend in backends else None

    def gpus_of(self, vendor: str) -> tuple[Gpu, ...]:
        """This vendor's among those that are judged."""
        return tuple(gpu for gpu in known(self.gpus) or () if gpu.vendor == vendor)

    def variable(self, name: str) -> str | None:
        """The variable's value, if it is known to be set."""
        return (known(self.variables) or {}).get(name)
