"""The installed parts of TensorRT, and the finding that their checks share."""

import re

from envdoctor.sdk.checking import Finding, Fix
from envdoctor.sdk.facts import Distribution, Packages, Snapshot, frozen, known
from envdoctor.sdk.tables import Matrix
from envdoctor_checks.tensorrt.facts import TensorRt

ID = "tensorrt-version-mismatch"
PART = re.compile(r"tensorrt(?:-cu(?P<cuda>\d+))?(?P<role>-bindings|-libs)?")


@frozen
class Stack:
    snapshot: Snapshot
    matrix: Matrix
    packages: Packages

    @property
    def front(self) -> Distribution | None:
        """Torch-TensorRT."""
        return self.packages.get("torch-tensorrt") or self.packages.get("torch-tensorrt-rtx")

    @property
    def files(self) -> TensorRt:
        return known(self.snapshot.facts(TensorRt)) or TensorRt()

    @property
    def parts(self) -> list[Distribution]:
        """TensorRT's distributions: the libraries first, then the bindings, then those that only require them."""
        names = dict.fromkeys(each.name for each in self.packages.distributions if PART.fullmatch(each.name))
        order = sorted(names, key=lambda name: (not name.endswith("-libs"), not name.endswith("-bindings")))
        return [part for name in order if (part := self.packages.get(name))]

    def fault(self, title: str, evidence: tuple[str, ...], *fixes: Fix, imports: bool, certain: bool = True) -> Finding:
        """`imports` says that the import still succeeds, and only building an engine fails."""
        front = (self.front.name,) if self.front else ()
        loading = tuple(f"{test}:{name}" for name in front for test in ("import", "load"))
        return Finding(
            ID,
            "error" if certain else "warning",
            "inspected" if self.snapshot.origin == "live" and not imports else "documented",
            title,
            evidence,
            fixes,
            blocks=("compile" if imports else "import",) if certain else (),
            subjects=(*front, *(part.name for part in self.parts)),
            predicts=("tensorrt-compile:*",),
            explains=() if imports else loading,
        )


def cuda_of(part: Distribution) -> str | None:
    """The CUDA major in the name of one of TensorRT's distributions."""
    found = PART.fullmatch(part.name)
    return found["cuda"] if found else None
