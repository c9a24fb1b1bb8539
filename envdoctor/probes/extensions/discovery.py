"""Finds the distributions whose libraries link to torch."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from urllib.parse import unquote

from envdoctor.catalogue import in_stack
from envdoctor.frozen import frozen
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.loading.linking import TORCH_LIBRARY, Binary
from envdoctor.probes.records import Record, Records

_NEVER_LINKED = re.compile(r"torch|numpy|(pytorch-)?triton.*|nvidia-(cu|nv|nccl|npp).*|rocm-sdk-.*|amd-torch.*")
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)(\d+t?)m?-")
_TELLING_NAME = re.compile(r"torch|cuda|[/\\]_C\b|ops|kernel|_ext\b")
_OWN_LIBTORCH = re.compile(r"[/\\](?:lib)?torch_cpu")
_CHECKOUT = re.compile(r'"url":\s*"file://([^"]+)"')
# SciPy alone has over a hundred libraries. Of a package that does not ask for torch, the likeliest few are opened.
_SAMPLE = 3
_MOST_FOLDERS = 100

Reader = Callable[[str], Binary | None]


@frozen
class Linked:
    """A distribution that links to torch."""

    record: Record
    # The folder that its modules are imported from.
    root: str
    # Those that link to torch, by path.
    libraries: dict[str, Binary]
    # Every shared object that it ships.
    shipped: tuple[str, ...]


def linked_packages(examination: Examination, records: Records, read: Reader) -> Iterator[Linked]:
    tag = examination.python.tag.replace(".", "")
    for name, record in records.by_name.items():
        if _NEVER_LINKED.fullmatch(name):
            continue
        root, shipped = libraries_of(examination.host, records, record)
        own = [path for path in shipped if f".libs{os.sep}" not in path and _PYTHON_TAG.findall(path) in ([], [tag])]
        if not (record.distribution.requirement_on("torch") or in_stack(name)):
            sample = sorted(own, key=lambda path: not _TELLING_NAME.search(path, len(root)))[:_SAMPLE]
            own = own if _linking(sample, read) else []
        # One that brings its own libtorch does not use the installed one.
        if (libraries := _linking(own, read)) and not any(map(_OWN_LIBTORCH.search, shipped)):
            yield Linked(record, root, libraries, shipped)


def libraries_of(host: Host, records: Records, record: Record) -> tuple[str, tuple[str, ...]]:
    """The folder that its modules are imported from, and its shared objects."""
    shipped = records.shared_objects(record.name)
    return (record.root, shipped) if shipped else _unrecorded(host, record)


def _linking(paths: list[str], read: Reader) -> dict[str, Binary]:
    return {path: file for path in paths if (file := read(path)) and any(map(TORCH_LIBRARY.fullmatch, file.needed))}


def _unrecorded(host: Host, record: Record) -> tuple[str, tuple[str, ...]]:
    """Eggs and editable installs do not list their libraries."""
    roots = [record.root]
    if record.metadata.endswith(".dist-info"):
        checkout = _CHECKOUT.search(record.about.file("direct_url.json")) if ".pth," in record.text else None
        if not checkout:
            return record.root, ()
        roots = [unquote(checkout[1]) + folder for folder in ("", "/src", "/python")]
    modules = (record.about.file("top_level.txt") or record.name).split()
    for root in roots:
        found = [
            path
            for module in modules
            for path in _libraries_in(host, root, module.replace("-", "_"), beside=not root.endswith("-packages"))
        ]
        if found:
            return root, tuple(found)
    return record.root, ()


def _libraries_in(host: Host, root: str, module: str, *, beside: bool) -> Iterator[str]:
    if not module.isidentifier():
        return
    if beside:
        yield from (f"{root}/{name}" for name in host.list_dir(root, f"{module}.*so"))
    folders = [f"{root}/{module}"]
    for folder in islice(folders, _MOST_FOLDERS):
        for name in host.list_dir(folder):
            if name.endswith((".so", ".pyd")):
                yield os.path.join(folder, name)
            elif "." not in name and name not in ("__pycache__", "build", "tests"):
                folders.append(os.path.join(folder, name))
