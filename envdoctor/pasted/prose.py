"""The facts and the error messages in any text that is neither a report nor a requirements file."""

from typing import NamedTuple

from envdoctor import catalogue
from envdoctor.model.paste import Symptom
from envdoctor.pasted.cleaning import bare_text, plain_lines, relined
from envdoctor.pasted.excerpt import Excerpt
from envdoctor.pasted.notes import Notes
from envdoctor.pasted.readers import environment_reports, listings, mentions, traces
from envdoctor.pasted.unwrapping import unwrapped
from envdoctor.signatures import scan


class Prose(NamedTuple):
    notes: Notes
    symptoms: tuple[Symptom, ...]
    # Cleaned; a second time as it stands, if lines were joined.
    texts: tuple[str, ...]


def read_prose(excerpt: Excerpt) -> Prose:
    """Unwrapping is a guess. So where it joins lines, they are also read as they stand, and none can be lost."""
    lines = plain_lines(excerpt.text)
    whole_lines = unwrapped(lines)
    texts = [bare_text(whole_lines)]
    notes, symptoms = _read(texts[0])
    if len(whole_lines) < len(lines):
        texts.append(bare_text(lines))
        as_written, more = _read(texts[1])
        notes.complete_from(as_written)
        symptoms = _fullest(symptoms, more)
    if excerpt.abridged:
        notes.abridged = True
        notes.unsettled.append("the log has more messages than are read: pass the part around the failure")
    return Prose(notes, symptoms, tuple(texts))


def _read(text: str) -> tuple[Notes, tuple[Symptom, ...]]:
    notes, lines = Notes(), relined(text)
    # The packs read their vendors' tools.
    for reader in (environment_reports, *catalogue.parts("readers"), listings, mentions, traces):
        reader.read(lines, notes)
    return notes, scan(text)


def _fullest(first: tuple[Symptom, ...], second: tuple[Symptom, ...]) -> tuple[Symptom, ...]:
    """Each kind of message from the reading in which more of it was recognised; between equals, from the first."""

    def longest(symptoms: tuple[Symptom, ...], signature: str) -> int:
        return max((len(each.text.replace(" ", "")) for each in symptoms if each.signature == signature), default=-1)

    fuller = {each.signature for each in second if longest(second, each.signature) > longest(first, each.signature)}
    kept = [each for each in first if each.signature not in fuller]
    return (*kept, *(each for each in second if each.signature in fuller))
