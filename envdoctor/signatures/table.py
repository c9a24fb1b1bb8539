"""The rows of the packs' `signatures.toml`. docs/signatures.md describes their fields."""

from collections.abc import Iterator, Sequence

from envdoctor import catalogue
from envdoctor.entry_points import guarded
from envdoctor.frozen import frozen
from envdoctor.model.capability import Capability
from envdoctor.model.paste import Weight
from envdoctor.toml import parse_toml


@frozen
class Signature:
    id: str
    find: Sequence[str]
    means: str
    source: str
    causes: Sequence[str] = ()
    breaks: Capability = "import"
    weight: Weight = "failure"
    pattern: str = ""
    near: Sequence[str] = ()
    needs: str = ""
    unless: str = ""
    decide: str = ""
    raised: bool = False
    fix: str = ""
    open_to_slips: bool = False


def _read() -> Iterator[Signature]:
    for pack in sorted(catalogue.packs().values(), key=lambda pack: pack.name):
        for path in pack.files("signatures*.toml"):
            with guarded(pack.name), open(path, encoding="utf-8") as file:
                table = parse_toml(file.read())
                defaults = table.pop("defaults", {})
                yield from [Signature(id=name, **{**defaults, **row}) for name, row in table.items()]


SIGNATURES = tuple(_read())
# In lower case. No signature matches text that holds none of them.
KEYWORDS = tuple(dict.fromkeys(phrase.lower() for signature in SIGNATURES for phrase in signature.find))
SIGNATURE_BY_ID = {signature.id: signature for signature in SIGNATURES}
# The rows that read an error in a program's own words, the most telling first. Any known wording says more.
GUESSES = tuple(signature.id for signature in SIGNATURES if signature.raised)
