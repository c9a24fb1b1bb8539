#!/usr/bin/env python3
"""Writes envdoctor/distributions.txt: the well-known distributions, and the modules that each provides.

A wrong row makes a user install a stranger's code, so a module is listed only where one of these shows it:

- The file lists of real wheels from PyPI. They alone tell the packages inside a namespace, such as `google.protobuf`.
  Give a setuptools older than 81 too, for `pkg_resources`.
- The database in pigar's wheel (https://github.com/damnever/pigar, BSD-3-Clause; `pip download --no-deps pigar`),
  which has the top-level names in the newest release of nearly every project on PyPI. Where pigar found none, it
  stores the project's own name. Such a row counts only if the module appeared when Replit installed the project:
  https://github.com/replit/upm/tree/51026a37/internal/backends/python/cache. No row is taken from there.

Which are well known is told by a ranking of PyPI's 15,000 most downloaded projects, such as that of
https://github.com/hugovk/top-pypi-packages. Nothing is fetched. Read the difference before you commit it.
"""

import argparse
import json
import re
import sqlite3
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from envdoctor.distributions import GENERIC, SAME_NAME, TABLE
from envdoctor.model.versions import canonical_name

HEADER = """\
# Well-known distributions, each with the modules that it provides; `{same}` is its own name, with `_` for `-`.
# Written by scripts/build_distributions_table.py, which has the rules, from:
# - a ranking of PyPI's 15,000 most downloaded projects ({date}),
#   of the kind that https://github.com/hugovk/top-pypi-packages publishes
# - the file lists of {wheels} wheels from PyPI
# - the top-level names in {pigar} (https://github.com/damnever/pigar, BSD-3-Clause),
#   confirmed where in doubt by the installs that https://github.com/replit/upm recorded (commit 51026a37)
"""
WELL_KNOWN = 5800
# Further down the ranking, a project is kept if its name or summary speaks of the work that our users do.
FIELD = re.compile(
    r"(?i)torch|cuda|nvidia|tensor|onnx|\b(?:jax|gpus?|neural|(?:deep|machine|reinforcement)[ -]learning|diffusion"
    r"|transformers?|hugging ?face|vision|speech|audio|video|face|segment\w*|object detection|super-resolution|nlp"
    r"|openmmlab|quantiz\w+|attention|inference|pre-?trained|perceptual|restoration|3d|point clouds?)\b"
)
MODULE_FILE = re.compile(r"([\w/]+)/__init__\.py|(\w+)(?:\.[\w-]+)?\.(?:py|so)")
IMPORTED_BY_NAME = re.compile(r"(?!.*__)[A-Za-z_]\w*(?:\.[A-Za-z]\w*)*")
VARIANT = re.compile(r"-(?:headless|cpu|gpu|nightly|skinny|slim|lite|cu\d+|cuda\d+x?|rocm)$")
# Their makers publish them elsewhere, and what has the name on PyPI is someone else's.
NOT_ON_PYPI = "apex clip detectron2 ldm sam2 segment_anything groundingdino dinov2 taming nvdiffrast tinycudann comfy"
EXCLUDED = {*GENERIC, *NOT_ON_PYPI.split(), *sys.stdlib_module_names}
# A module that is not named after its distribution is a stray folder, if so many projects on PyPI ship one like it.
MOST_NAMESAKES = 40
# Beside the module that bears its name, a lesser project's others are seldom meant to be imported.
TRUSTED_WITH_MORE = 1000
# From here on, one that ships a module which another project ships under its own name is likely a stranger's copy.
TRUSTED_OVER_NAMESAKE = 3500

Modules = dict[str, set[str]]


def read_ranking(path: Path) -> dict[str, str]:
    rows = (line.partition("\t") for line in path.read_text("utf-8").splitlines())
    return {canonical_name(name): summary for name, _, summary in rows}


def read_pigar(wheel: Path) -> Modules:
    query = "SELECT d.name, m.name FROM distributions d JOIN top_level_module_names m ON m.distribution_id = d.id"
    modules: Modules = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(wheel) as archive,
        closing(sqlite3.connect(archive.extract("pigar/.db.sqlite3", folder))) as database,
    ):
        for distribution, module in database.execute(query):
            modules.setdefault(canonical_name(distribution), set()).add(module)
    return modules


def without_guesses(pigar: Modules, installs: Path) -> Modules:
    def is_shown(distribution: str, modules: set[str]) -> bool:
        if len(modules) > 1 or canonical_name(min(modules)) != distribution or "-" in distribution:
            return True
        record = installs / f"{distribution}.json"
        return record.is_file() and min(modules) in (json.loads(record.read_bytes()).get("modules") or ())

    return {distribution: modules for distribution, modules in pigar.items() if is_shown(distribution, modules)}


def read_wheels(wheels: Iterable[Path]) -> Modules:
    """Every package at any depth, and the modules at the top."""
    modules: Modules = {}
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            found = map(MODULE_FILE.fullmatch, archive.namelist())
            names = {(each[1] or each[2]).replace("/", ".") for each in found if each}
        modules.setdefault(canonical_name(wheel.name.partition("-")[0]), set()).update(names)
    return modules


def is_named_after(module: str, distribution: str) -> bool:
    letters = re.sub(r"[\W_]", "", module.lower())
    return letters in distribution.replace("-", "")


def shared_names(ranking: Iterable[str], pigar: Modules, wheels: Modules) -> set[str]:
    """Namespaces: a wheel has only packages inside one, or it is shipped by a family such as `azure-core`."""
    shared = {name.partition(".")[0] for names in wheels.values() for name in names if name.split(".")[0] not in names}
    families: dict[str, list[str]] = {}
    for distribution in ranking:
        for module in pigar.get(distribution, ()):
            if f"{distribution}-".startswith(f"{canonical_name(module)}-"):
                families.setdefault(module, []).append(VARIANT.sub("", distribution))
    return shared | {name for name, kin in families.items() if len(set(kin)) > 2 and kin[0] != canonical_name(name)}


def outermost(names: set[str], shared: set[str]) -> set[str]:
    names = names - shared
    return {name for name in names if not any(name[: dot.start()] in names for dot in re.finditer(r"\.", name))}


def claims(ranking: list[str], pigar: Modules, shown: Modules, wheels: Modules) -> Iterator[tuple[str, str]]:
    """Modules with a distribution that provides them, the most downloaded first."""
    shared = shared_names(ranking, pigar, wheels)
    namesakes = Counter(module for modules in pigar.values() for module in modules)
    for rank, distribution in enumerate(ranking):
        modules = outermost(wheels.get(distribution, shown.get(distribution, set())), shared)
        own = {module for module in modules if is_named_after(module, distribution)}
        others = set() if rank >= TRUSTED_WITH_MORE and (own or len(modules) > 2) else modules - own
        for module in own | {module for module in others if namesakes[module] <= MOST_NAMESAKES}:
            if IMPORTED_BY_NAME.fullmatch(module) and module.partition(".")[0] not in EXCLUDED:
                yield module, distribution


def providers(ranking: list[str], pigar: Modules, shown: Modules, wheels: Modules) -> Iterator[tuple[str, str]]:
    rank = {name: at for at, name in enumerate(ranking)}
    rivals: dict[str, list[str]] = {}
    for module, distribution in claims(ranking, pigar, shown, wheels):
        rivals.setdefault(module, []).append(distribution)
    for module, (first, *others) in rivals.items():
        plain, namesake = VARIANT.sub("", first), canonical_name(module)
        is_a_copy = rank[first] >= TRUSTED_OVER_NAMESAKE and plain != namesake and module in pigar.get(namesake, ())
        # A better known project of the module's name may be its home, though no source shows it.
        if rank.get(namesake, len(rank)) >= rank[first] and not is_a_copy:
            yield module, plain if plain in others else first


def rows(ranking: dict[str, str], pigar: Modules, shown: Modules, wheels: Modules) -> Iterator[str]:
    table: Modules = {
        name: set()
        for rank, (name, summary) in enumerate(ranking.items())
        if rank < WELL_KNOWN or FIELD.search(f"{name} {summary}")
    }
    for module, distribution in providers(list(ranking), pigar, shown, wheels):
        if distribution in table:
            table[distribution].add(SAME_NAME if module == distribution.replace("-", "_") else module)
    return (" ".join([name, *sorted(modules)]) + "\n" for name, modules in sorted(table.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranking", type=Path, required=True, help="lines of name, tab, summary, in order")
    parser.add_argument("--date", required=True, help="the ranking's month")
    parser.add_argument("--pigar", type=Path, required=True, help="pigar's wheel")
    parser.add_argument("--installs", type=Path, required=True, help="upm's folder of records")
    parser.add_argument("--output", type=Path, default=TABLE)
    parser.add_argument("wheels", type=Path, nargs="+", metavar="WHEEL")
    args = parser.parse_args()
    header = HEADER.format(same=SAME_NAME, date=args.date, wheels=len(args.wheels), pigar=args.pigar.name)
    pigar = read_pigar(args.pigar)
    table = rows(read_ranking(args.ranking), pigar, without_guesses(pigar, args.installs), read_wheels(args.wheels))
    args.output.write_text(header + "".join(table), "utf-8")


if __name__ == "__main__":
    main()
