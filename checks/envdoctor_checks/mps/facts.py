"""Apple silicon, whose GPU torch reaches through Metal."""

from dataclasses import field

from envdoctor.sdk.facts import INCIDENTAL, Gpu, frozen


@frozen
class Mps:
    gpus: tuple[Gpu, ...] = field(default=(), metadata=INCIDENTAL)
