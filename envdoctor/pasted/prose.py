"""The facts and the error messages in any text that is neither a report nor a requirements file."""

from typing import Literal, NamedTuple

from envdoctor.matrix import Matrix
from envdoctor.model.fact import NOT_PROBED, Unknown, known
from envdoctor.model.paste import Paste, Symptom
from envdoctor.model.python import Interpreter
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.model.toolchain import Compiler, Toolchain, Toolkit
from envdoctor.pasted.cleaning import bare_text, plain_lines, relined
from envdoctor.pasted.excerpt import Excerpt
from envdoctor.pasted.hardware import gpus_of, nvidia_of
from envdoctor.pasted.notes import Notes
from envdoctor.pasted.readers import readers
from envdoctor.pasted.software import packages_of, torch_of, triton_of
from envdoctor.pasted.unwrapping import unwrapped
from envdoctor.signatures import scan

_COMPARED = ("Python", "torch's CUDA", "the driver", "nvcc", "CUDA available")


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
    for read in readers():
        read(lines, notes)
    return notes, scan(text)


def _fullest(first: tuple[Symptom, ...], second: tuple[Symptom, ...]) -> tuple[Symptom, ...]:
    """Each kind of message from the reading in which more of it was recognised; between equals, from the first."""

    def longest(symptoms: tuple[Symptom, ...], signature: str) -> int:
        return max((len(each.text.replace(" ", "")) for each in symptoms if each.signature == signature), default=-1)

    fuller = {each.signature for each in second if longest(second, each.signature) > longest(first, each.signature)}
    kept = [each for each in first if each.signature not in fuller]
    return (*kept, *(each for each in second if each.signature in fuller))


def assemble(notes: Notes, matrix: Matrix) -> Snapshot:
    system = _system(notes)
    torch = torch_of(notes, known(system), matrix)
    gpus, gpus_disputed = gpus_of(notes, matrix)
    others = tuple(gpu for gpu in gpus or () if gpu.vendor != "nvidia")
    available = notes.value("CUDA available")
    disputes = (*map(notes.contradiction, (*_COMPARED, *notes.package_names)), gpus_disputed)
    return Snapshot(
        origin="pasted",
        python=_python(notes),
        system=system,
        variables=notes.variables or NOT_PROBED,
        packages=packages_of(notes, known(torch), known(system), matrix),
        torch=torch,
        triton=triton_of(notes),
        nvidia=nvidia_of(notes, gpus or (), known(torch)),
        other_gpus=others if others or gpus == () else NOT_PROBED,
        toolchain=_toolchain(notes),
        paste=Paste(
            sources=tuple(dict.fromkeys(source.partition(", ")[0] for source in notes.sources)),
            contradictions=tuple(filter(None, disputes)),
            cuda_available=None if available is None else available == "True",
            errors=tuple(notes.errors),
            abridged=notes.abridged,
            unsettled=tuple(notes.unsettled),
        ),
    )


def _python(notes: Notes) -> Interpreter | Unknown:
    version = notes.value("Python")
    if version is None:
        return NOT_PROBED
    # A torch with a local tag is a wheel, whatever conda has beside it.
    channel = None if "+" in (notes.value("torch") or "") else notes.value("torch's channel")
    in_paths = notes.value("the environment's kind")
    kind: Literal["conda", "venv"] | None = "conda" if channel or in_paths == "conda" else "venv" if in_paths else None
    return Interpreter(version, kind=kind, conda_channel=channel, free_threaded=bool(notes.value("free-threaded")))


def _system(notes: Notes) -> System | Unknown:
    wsl, glibc, family = bool(notes.value("WSL")), notes.value("glibc"), notes.value("the system's family")
    jetson = notes.value("the Jetson")
    name = "linux" if wsl or glibc or jetson else notes.value("the system")
    if name is None:
        return NOT_PROBED
    return System(
        os="windows" if name == "windows" else "macos" if name == "macos" else "linux",
        machine=notes.value("the machine") or ("aarch64" if jetson else None),
        name=notes.value("the system's name"),
        family=(family,) if family else (),
        glibc=glibc,
        wsl=wsl,
        jetson=jetson,
    )


def _toolchain(notes: Notes) -> Toolchain | Unknown:
    """Without a word on nvcc the whole is unknown, since a toolchain without a toolkit would say that there is none."""
    nvcc, gcc = notes.value("nvcc"), notes.value("gcc")
    return Toolchain(Toolkit(nvcc), c_compiler=Compiler("gcc", gcc) if gcc else None) if nvcc else NOT_PROBED
