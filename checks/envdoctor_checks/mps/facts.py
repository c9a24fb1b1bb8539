"""Apple silicon, whose GPU torch reaches through Metal."""

from envdoctor.sdk.facts import Gpu, frozen


@frozen
class Mps:
    gpus: tuple[Gpu, ...] = ()


FACTS = Mps
