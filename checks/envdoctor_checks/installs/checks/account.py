"""An installer's failure in words."""

from typing import NamedTuple

from envdoctor.sdk.checking import Fix, Manual
from envdoctor.sdk.facts import InstallFailure

_TORCHS_SET = ("torchvision", "torchaudio", "xformers", "vllm")
_MOST_NAMED = 4


class Account(NamedTuple):
    id: str
    title: str
    reasons: tuple[str, ...]
    fixes: tuple[Fix, ...]
    # It may have been meant, or be a fault of the code that was compiled.
    is_doubtful: bool = False


def conflict(failure: InstallFailure) -> Account:
    names = list(failure.packages[:_MOST_NAMED])
    if failure.reason == "python":
        names.append("Python")
    on = f" on {', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(f" on {name}" for name in names)
    fixes = [Fix("loosen or drop one of these pins, or install the packages into separate environments")]
    if failure.reason == "python":
        narrow = "narrow the project's range of Pythons" if failure.tool != "conda" else "ask for another Python"
        fixes.insert(0, Fix(f"{narrow}, so that these packages have a release for it"))
    elif "torch" in failure.packages and (companions := [name for name in failure.packages if name in _TORCHS_SET]):
        command = f"envdoctor recommend {' '.join(companions)}"
        fixes.insert(0, Fix("install torch and its companions as one set; this gives the pins", (Manual(command),)))
    return Account("resolution-conflict", f"the requirements{on} exclude each other", (), tuple(fixes))
