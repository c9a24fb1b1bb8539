"""What a rule finds in a text."""

from typing import NamedTuple


class Span(NamedTuple):
    start: int
    end: int
    # The placeholder's: `secret`, `host`. None for what must stay, whatever a later rule would make of it.
    label: str | None
