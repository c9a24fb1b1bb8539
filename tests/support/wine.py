"""A Windows CPython from conda-forge under Wine, which never has a network. Wheels are fetched from outside it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.cli import Result
from support.real_environments import UV

ROOT = Path(__file__).parents[2]
PYTHON = "3.11"
_EMBEDDED_FILES = ("python.exe", "python3*.dll", "vcruntime140*.dll", "zlib.dll", "DLLs/*.pyd")
_EMBEDDED_LIBRARIES = ("ffi*.dll", "libcrypto*.dll", "libssl*.dll", "libbz2.dll", "liblzma.dll", "libexpat.dll")
_NOT_EMBEDDED = ("site-packages", "venv", "ensurepip", "test", "idlelib", "tkinter")


def _run(*command):
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Wine:
    def __init__(self, folder):
        self.folder, self.drive = folder, folder / "prefix" / "drive_c"
        self.base, self.wheels, self.system = self.drive / "py", self.drive / "wheels", self.drive / "windows/system32"
        self.variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(folder / "prefix"),
            "WINEPATH": r"C:\py",
            "WINEDEBUG": "-all",
            # Microsoft's C++ runtime or none: Wine's own would hide its absence.
            "WINEDLLOVERRIDES": "mscoree,mshtml=;msvcp140,vcruntime140,vcruntime140_1=n",
            # Intel's OpenMP asks for what Wine 8 lacks.
            "KMP_AFFINITY": "disabled",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": r"C:\wheels",
            "PIP_NO_COMPILE": "0",
            "ENVDOCTOR_TRACEBACK": "1",
        }

    def build(self):
        if not all(map(shutil.which, ("wine", "micromamba", "unshare"))) or os.geteuid():
            pytest.skip("needs wine, micromamba and root")
        self.run("wineboot", "-i", WINEDLLOVERRIDES="mscoree,mshtml=")
        self.run("winecfg", "-v", "win10", WINEDLLOVERRIDES="mscoree,mshtml=")
        self.conda(self.base, f"python={PYTHON}", "pip")
        _run(UV, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", self.wheels, ROOT)
        self.install(self.base, *self.wheels.glob("envdoctor-*.whl"))
        # Or this machine's own files show through as a drive.
        (self.folder / "prefix/dosdevices/z:").unlink()

    def stop(self):
        subprocess.run(["wineserver", "--kill"], env=self.variables, check=False)
        shutil.rmtree(self.folder, ignore_errors=True)

    def conda(self, prefix, *specs):
        options = ("--root-prefix", self.folder / "mamba", "--platform", "win-64", "--prefix", prefix)
        _run("micromamba", "create", "-yq", *options, "-c", "conda-forge", "--override-channels", *specs)
        # micromamba lays pure packages out as on Linux, and that `lib` would collide with `Lib`.
        for site in prefix.glob("lib/python3*/site-packages"):
            shutil.copytree(site, prefix / "Lib/site-packages", dirs_exist_ok=True)
            shutil.rmtree(prefix / "lib")

    def download(self, pin):
        target = ("--platform", "win_amd64", "--python-version", PYTHON, "--only-binary", ":all:")
        _run(sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *target, "--dest", self.wheels, pin)

    def install(self, prefix, *arguments):
        target = ("--python-platform", "windows", "--python-version", PYTHON, "--target", prefix / "Lib/site-packages")
        _run(
            UV, "pip", "install", "--quiet", "--link-mode", "hardlink", "--find-links", self.wheels, *target, *arguments
        )
        # There is no uv under Wine, so the fixes must be pip's.
        for installer in prefix.glob("Lib/site-packages/*.dist-info/INSTALLER"):
            if installer.read_text().strip() == "uv":
                installer.unlink()
                installer.write_text("pip\n")

    def venv(self, name, *pins):
        prefix = self.drive / name
        assert self.run("python", "-m", "venv", "--without-pip", self.path(prefix)).returncode == 0
        self.install(prefix, "pip", *pins)
        return prefix

    def embedded(self, name, *pins):
        """Laid out as python.org's embeddable package is, with the `._pth` file of ComfyUI portable."""
        prefix, library = self.drive / name / "python_embeded", self.base / "Lib"
        (prefix / "Lib/site-packages").mkdir(parents=True)
        (prefix.parent / "ComfyUI").mkdir()
        for pattern in (*_EMBEDDED_FILES, *(f"Library/bin/{each}" for each in _EMBEDDED_LIBRARIES)):
            for file in self.base.glob(pattern):
                shutil.copy(file, prefix)
        stem = f"python{PYTHON.replace('.', '')}"
        with zipfile.ZipFile(prefix / f"{stem}.zip", "w") as archive:
            for source in (each.relative_to(library) for each in library.rglob("*.py")):
                compiled = next((library / source.parent).glob(f"__pycache__/{source.stem}.cpython-3??.pyc"), None)
                if source.parts[0] not in _NOT_EMBEDDED:
                    archive.write(compiled or library / source, source.with_suffix(".pyc") if compiled else source)
        (prefix / f"{stem}._pth").write_text(f"../ComfyUI\n{stem}.zip\n.\nimport site\n")
        self.install(prefix, *pins)
        return prefix

    def path(self, path):
        return "C:\\" + str(path.relative_to(self.drive)).replace("/", "\\")

    def command(self, *words):
        return ["unshare", "--net", "wine", *map(str, words)]

    def run(self, *words, stdin="", **variables):
        cwd = self.drive if self.drive.exists() else None
        env = self.variables | variables
        done = subprocess.run(
            self.command(*words), cwd=cwd, env=env, input=stdin.encode(), capture_output=True, timeout=900
        )
        return Result(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))

    def envdoctor(self, command, prefix, *arguments, **variables):
        where = ("--python", self.path(prefix), "--format", "json")
        return self.run("python", "-m", "envdoctor", command, *where, *arguments, **variables)

    def paste(self, line):
        """Into cmd.exe's prompt. Wine's takes only one line from a pipe."""
        return self.run("cmd", stdin=f"{line}\r\n")

    def arguments_after(self, line):
        """What a program is given, when cmd.exe gets this for its arguments."""
        (self.drive / "arguments.py").write_text("import json, sys; json.dump(sys.argv[1:], open('said', 'w'))")
        self.paste(f"python arguments.py {line}")
        return json.loads((self.drive / "said").read_text())
