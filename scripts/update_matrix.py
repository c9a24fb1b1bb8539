"""Regenerate the matrix tables that wheel metadata can give: releases, Pythons, glibc floors and pins.

    python scripts/update_matrix.py [PACKAGE...] [--output FOLDER]

pip lists each package's wheels and uv reads their requirements by HTTP range, so both use the index that they are
configured for and no wheel is downloaded. Neither prints these facts as data, so they are read from the debug logs.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

PACKS = Path(__file__).resolve().parent.parent / "checks" / "envdoctor_checks"
OLDEST = {
    "torch": "1.13.0",
    "torchvision": "0.14.0",
    "torchaudio": "0.13.0",
    "torchcodec": "0.0.3",
    "torchtext": "0.14.0",
    "xformers": "0.0.16",
    "vllm": "0.2.6",  # older ones accept any later torch, and run on none
    "triton": "2.0.0",
    "triton-windows": "3.1.0",
    "torch-xla": "2.1.0",
    "torch-tensorrt": "2.2.0",
}
WITHOUT_PINS = ("triton", "triton-windows", "torch-xla")
PLATFORMS = {
    "linux-x86_64": r"manylinux.*_x86_64|any",
    "linux-aarch64": r"manylinux.*_aarch64|any",
    "windows-x86_64": r"win_amd64|any",
    "macos-arm64": r"macosx.*_(arm64|universal2)|any",
    "macos-x86_64": r"macosx.*_(x86_64|universal2)|any",
}
# Wheels of this stack tagged manylinux1 were really built on glibc 2.17.
LEGACY_GLIBC = "2.17"

Row = dict[str, str | dict[str, str]]


class Wheel(NamedTuple):
    version: Version
    tags: frozenset[Tag]
    requires_python: str


def wheels_in(pip_log: str) -> Iterator[Wheel]:
    """The final, unyanked wheels that `pip index versions -vv` saw, whether or not they suit this machine."""
    for line in pip_log.splitlines():
        link = re.search(r"://\S*/([^/\s#]+\.whl)", line)
        if not link or "yanked for reason" in line:
            continue
        _, version, _, tags = parse_wheel_filename(unquote(link[1]))
        requires = re.search(r"\(requires-python:([^)]*)\)", line)
        if not version.is_prerelease and not version.local:
            yield Wheel(version, tags, requires[1].replace(" ", "") if requires else "")


def list_wheels(package: str) -> list[Wheel]:
    # pip says that a wheel is yanked before it says that its tags do not suit.
    command = [sys.executable, "-m", "pip", "index", "versions", package, "-vv", "--ignore-requires-python"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    wheels = [wheel for wheel in wheels_in(result.stdout) if wheel.version >= Version(OLDEST[package])]
    if not wheels:
        raise SystemExit(f"pip listed no wheel of {package}:\n{result.stderr}")
    return wheels


def python_of(tag: Tag, requires_python: str) -> str:
    """'3.13', '3.13t', or '3.9+' for a wheel that serves every later Python too."""
    if not tag.interpreter.startswith("cp"):
        floor = re.search(r">=(3\.\d+)", requires_python)
        return f"{floor[1] if floor else '3.8'}+"
    suffix = "+" if tag.abi == "abi3" else "t" if tag.abi.endswith("t") else ""
    return f"3.{tag.interpreter[3:]}{suffix}"


def glibc_of(tag: Tag) -> str:
    modern = re.match(r"manylinux_(\d+)_(\d+)_", tag.platform)
    return max(f"{modern[1]}.{modern[2]}", LEGACY_GLIBC, key=Version) if modern else LEGACY_GLIBC


def describe_wheels(wheels: Iterable[Wheel]) -> Row:
    pythons: dict[str, set[str]] = defaultdict(set)
    floors: dict[str, set[str]] = defaultdict(set)
    row: Row = {}
    for wheel in wheels:
        for platform, pattern in PLATFORMS.items():
            tags = [tag for tag in wheel.tags if re.fullmatch(pattern, tag.platform) and tag.interpreter[:2] != "pp"]
            pythons[platform].update(python_of(tag, wheel.requires_python) for tag in tags)
            floors[platform].update(glibc_of(tag) for tag in tags if tag.platform.startswith("manylinux"))
        if "<" in wheel.requires_python or "!=" in wheel.requires_python or _open_ended(pythons):
            row["requires_python"] = ",".join(sorted(wheel.requires_python.split(",")))
    row["pythons"] = {key: " ".join(sorted(found, key=_python_order)) for key, found in pythons.items() if found}
    row["glibc"] = {key: min(found, key=Version) for key, found in floors.items() if found}
    return row


def _open_ended(pythons: dict[str, set[str]]) -> bool:
    return any(python.endswith("+") for found in pythons.values() for python in found)


def _python_order(python: str) -> tuple[Version, str]:
    return Version(python.rstrip("t+")), python


def specifier_of(uv_range: str) -> str:
    """Turn uv's normalised range back into the specifier that a person would write."""
    text = uv_range.replace(" ", "")
    if exact := re.fullmatch(r">=([^,]+),<\1\+", text):
        return f"=={exact[1]}"
    if series := re.fullmatch(r">=(\d+)\.(\d+)(\.\d+)?(\.dev0)?,<\1\.(\d+)(\.0)?(\.dev0)?", text):
        major, minor, patch = series[1], int(series[2]), series[3] or ".0"
        if int(series[5]) == minor + 1:
            return f"~={major}.{minor}{patch}"
    return "" if text == "*" else text.replace("+", "")


def requirements_of(package: str, version: Version, python: str) -> list[tuple[str, str, str]]:
    """(name, marker, specifier) of what the Linux x86_64 wheel requires."""
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
    if uv is None:
        raise SystemExit("uv is needed: pip install uv")
    command = [uv, "pip", "compile", "-", "-v", "--color=never", "--only-binary=:all:", f"--python-version={python}"]
    command.append("--python-platform=x86_64-manylinux_2_39")
    line_of_ours = re.compile(rf"transitive dependency for {package}==\S+: ([\w.-]+)(?:\[.*?\])?(?:\{{(.*)\}})?(.*)")
    found, log = [], []
    pipe = subprocess.PIPE
    environment = {**os.environ, "UV_PYTHON_DOWNLOADS": "never"}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment) as child:
        assert child.stdin
        assert child.stderr
        child.stdin.write(f"{package}=={version}\n")
        child.stdin.close()
        for line in child.stderr:
            log.append(line)
            if match := line_of_ours.search(line):
                found.append((match[1], match[2] or "", specifier_of(match[3])))
            elif found and "Searching for a compatible version" in line:
                child.terminate()  # The rest of the resolution is slow, and says nothing more about this wheel.
                break
    if child.returncode and not found:
        raise SystemExit(f"uv could not read {package} {version}:\n{''.join(log[-8:])}")
    return found


def describe_pins(package: str, requirements: Iterable[tuple[str, str, str]]) -> Row:
    row: Row = {}
    pins, libraries = {}, {}
    for name, marker, specifier in requirements:
        if package == "torch" and re.fullmatch(r"cuda-toolkit|nvidia-.*", name) and specifier.startswith("=="):
            libraries[name] = name + specifier
        if package != "torch":
            if name in OLDEST and specifier:
                pins[name] = specifier
            elif major := re.match(r"tensorrt-cu(\d+)", name):
                row["cuda"] = major[1]
        elif name == "triton" and specifier:
            row["triton"] = specifier
            if limit := re.search(r"python_full_version < '([\d.]+)'", marker):
                row["triton_pythons"] = f"<{limit[1]}"
        elif re.fullmatch(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?", name) and specifier:
            row["cuda"] = ".".join(re.findall(r"\d+", specifier)[:2])
    if libraries:
        row["libraries"] = " ".join(sorted(libraries.values()))
    if "torch" in pins:
        row["torch"] = pins.pop("torch")
    return {**row, "pins": pins}


def describe_release(package: str, version: Version, wheels: list[Wheel]) -> Row:
    row = describe_wheels(wheels)
    pythons = row["pythons"]
    assert isinstance(pythons, dict)
    if package in WITHOUT_PINS or "linux-x86_64" not in pythons:
        return row
    # The oldest Python sees every pin: torch drops its triton on Pythons that triton had no wheel for.
    offered = pythons["linux-x86_64"].split()
    floor = re.search(r">=(3\.\d+)", wheels[0].requires_python)
    oldest = max(offered[0].rstrip("t+"), floor[1] if floor else "3.8", "3.8", key=Version)
    return {**describe_pins(package, requirements_of(package, version, oldest)), **row}


def inline(value: str | dict[str, str] | Row) -> str:
    if isinstance(value, str):
        return f"'{value}'"  # tomllib reads literal strings much faster
    return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items() if item) + "}"


def update(package: str, folder: Path) -> None:
    releases: dict[Version, list[Wheel]] = defaultdict(list)
    for wheel in list_wheels(package):
        releases[wheel.version].append(wheel)
    versions = sorted(releases, reverse=True)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda version: describe_release(package, version, releases[version]), versions))
    lines = [
        "# Written by scripts/update_matrix.py. What a wheel does not declare belongs in companions.toml.",
        f"[{package}]",
        f"source = 'wheel names and METADATA at https://pypi.org/project/{package}/'",
        *(f"'{version}' = {inline(row)}" for version, row in zip(versions, rows, strict=True)),
    ]
    (folder / f"{package}.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"{package}: {len(versions)} releases, newest {versions[0]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Regenerate the matrix tables that wheel metadata can give.")
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help=f"default: {', '.join(OLDEST)}")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="default: the built-in tables")
    arguments = parser.parse_args()
    packages = arguments.packages or list(OLDEST)
    if unknown := [package for package in packages if package not in OLDEST]:
        parser.error(f"the matrix has no table for {', '.join(unknown)}")
    for package in packages:
        update(package, arguments.output or next(PACKS.glob(f"*/tables/{package}.toml")).parent)


if __name__ == "__main__":
    main()
