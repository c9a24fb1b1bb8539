"""What was asked for on the command line: packages, with their specifiers and extras."""

import re
from collections.abc import Sequence

from envdoctor import catalogue
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.frozen import frozen


@frozen
class Wish:
    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name + self.specifier


def parse_wishes(texts: Sequence[str], platform: str) -> tuple[Wish, ...]:
    """torch comes first, named or not. What is said of one package twice holds together."""
    wishes = {"torch": Wish("torch")}
    for wish in (_parse(text, platform) for text in texts):
        earlier = wishes.get(wish.name, Wish(wish.name))
        specifier = ",".join(filter(None, (earlier.specifier, wish.specifier)))
        wishes[wish.name] = Wish(wish.name, specifier, tuple(sorted({*earlier.extras, *wish.extras})))
    return tuple(wishes.values())


def _parse(text: str, platform: str) -> Wish:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise UsageError(f"{text!r} is not a package, such as torchvision, 'torch<2.6' or 'torch-xla[tpu]'") from None
    if requirement.url or requirement.marker or "===" in text:
        raise UsageError(f"{text!r}: give a name, extras and versions, with no URL, marker or `===`")
    names = ("torch", *catalogue.released_packages())
    spellings = {"pytorch": "torch", **{name.replace("-", ""): name for name in names}}
    name = spellings.get(re.sub(r"[-_.]", "", requirement.name).lower())
    if name is None:
        hint = did_you_mean(requirement.name.lower(), names) or f"; it knows {', '.join(names)}"
        raise UsageError(f"the matrix has no package {requirement.name!r}, so leave it to the installer{hint}")
    if platform.startswith("windows") and name in catalogue.released_packages():
        name = catalogue.released_packages()[name].name_on_windows or name
    return Wish(name, str(requirement.specifier), tuple(requirement.extras))
