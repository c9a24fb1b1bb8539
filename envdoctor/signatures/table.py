"""The rows of `tables/*.toml`. docs/signatures.md describes their fields."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from envdoctor.frozen import frozen
from envdoctor.model.capability import Capability
from envdoctor.model.symptom import Weight

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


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


def _read() -> Iterator[Signature]:
    for path in sorted((Path(__file__).parent / "tables").glob("*.toml")):
        table = tomllib.loads(path.read_text(encoding="utf-8"))
        defaults = table.pop("defaults", {})
        for name, row in table.items():
            yield Signature(id=name, **{**defaults, **row})


SIGNATURES = tuple(_read())
# In lower case. No signature matches text that holds none of them.
KEYWORDS = tuple(dict.fromkeys(phrase.lower() for signature in SIGNATURES for phrase in signature.find))
