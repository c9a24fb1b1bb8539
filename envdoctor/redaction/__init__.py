"""Takes out of a snapshot what says who its owner is, or what they work on."""

from typing import NamedTuple


class Hit(NamedTuple):
    """What a rule finds in a text."""

    start: int
    end: int
    # The placeholder's: `secret`, `host`. None for what must stay, whatever a later rule would make of it.
    label: str | None
