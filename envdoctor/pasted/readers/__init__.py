"""A module for each kind of text. Every repeat in their patterns is bounded or anchored, so reading is linear."""

from collections.abc import Callable
from functools import cache

from envdoctor import catalogue
from envdoctor.pasted.notes import Notes
from envdoctor.pasted.readers import banners, environment_reports, listings, mentions, traces


@cache
def readers() -> tuple[Callable[[str, Notes], None], ...]:
    """The packs read their vendors' tools."""
    modules = (environment_reports, *catalogue.parts("readers"), listings, mentions, banners, traces)
    return tuple(module.read for module in modules)
