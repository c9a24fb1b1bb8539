"""A real virtual environment with the same packages as the examined one, which a trial may change at will.

Python files are copied, since a write through a link would reach the original. Binaries are linked one by one: a
library in a linked folder would find the original's neighbours through `$ORIGIN`.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.errors import UsageError
from envdoctor.model.python import Interpreter
from envdoctor.probes import process
from envdoctor.probes.host import Host
from envdoctor.probes.records import Records

_LINKED = re.compile(r"\.(?:so(?:\.\d+)*|dll|pyd|dylib|a|lib|pyc)$")
# Half of an environment's files, which nothing edits in place. A hard link is far quicker to make and to remove.
_HARD_LINKED = (".pyc", ".pyi", ".h", ".hpp", ".cuh")
_LARGE_PROGRAM = 1 << 20
_SHEBANG = re.compile(rb"\A#!.*python[\d.t]*")
_SCRIPTS_FOLDER = re.compile(r"""[^\s"';&|()=]*[/\\](?:bin|Scripts)(?=[/\\])""")
# conda's and an embedded one lie in no `Scripts`, and a path may have blanks.
_PYTHON_EXE = re.compile(r""""[^"]*\\python(?:\.exe)?"|[^\s"&|()]*\\python(?:\.exe)?(?=\s)""", re.IGNORECASE)
_WHERE_PACKAGES_GO = "import json, sysconfig; print(json.dumps(sysconfig.get_path('platlib')))"


class ScratchCopy:
    def __init__(self, original: Interpreter, records: Records, host: Host, folder: str) -> None:
        self._original, self._host = original, host
        self.prefix = os.path.join(os.path.realpath(folder), "environment")
        self.scripts = os.path.join(self.prefix, "Scripts" if os.name == "nt" else "bin")
        self.executable = os.path.join(self.scripts, "python.exe" if os.name == "nt" else "python")
        # Where each file of the copy came from.
        self._sources: dict[str, str] = {}
        try:
            if original.embedded:
                self._copy_interpreter()
            else:
                self._run(original.executable or "python", "-m", "venv", "--without-pip", self.prefix)
            self.site: str = json.loads(self._run(self.executable, "-c", _WHERE_PACKAGES_GO))
            self._fill(records)
        except OSError as error:
            raise UsageError(f"cannot copy the environment to {folder}: {error}; TMPDIR chooses the place") from error
        self.python = replace(original, executable=self.executable, prefix=self.prefix, kind="venv")
        self.settle()

    def settle(self) -> None:
        """Take its present state for the one to return to."""
        self._pristine, self._folders = self._state()

    def reset(self) -> None:
        """Bytecode stays, except beside a file that has changed."""
        files, folders = self._state()
        changed = {path for path in files.keys() | self._pristine.keys() if files.get(path) != self._pristine.get(path)}
        for path in changed & files.keys():
            os.unlink(path)
        caches = {os.path.join(os.path.dirname(path), "__pycache__") for path in changed}
        for folder in (folders - self._folders) | caches:
            shutil.rmtree(folder, ignore_errors=True)
        for path in changed & self._sources.keys():
            self._place(self._sources[path], path)
        self._pristine = {**self._pristine, **{path: _stamp(path) for path in changed & self._sources.keys()}}

    def run_in_shell(self, command: str) -> process.Completed:
        """The user's `--until` command."""
        # A command that names the environment's own programs would otherwise test the original.
        if os.name == "nt":
            command = _PYTHON_EXE.sub(self._own_python, command)
        command = _SCRIPTS_FOLDER.sub(self._own_scripts, command)
        environ = self._host.environ
        line: Sequence[str] = ["/bin/sh", "-c", command]
        if os.name == "nt":
            # As one text, since the quoting of a list of arguments is not cmd.exe's.
            line = f'"{environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{command}"'
        folders = dict.fromkeys((os.path.dirname(self.executable), self.scripts))
        variables = {
            "PATH": os.pathsep.join((*folders, environ.get("PATH", os.defpath))),
            "VIRTUAL_ENV": self.prefix,
            "UV_PROJECT_ENVIRONMENT": self.prefix,
            "UV_NO_SYNC": "1",
        }
        return process.run(line, timeout=self._host.timeout, env={**environ, **variables})

    def _own_scripts(self, path: re.Match[str]) -> str:
        folder = os.path.dirname(os.path.expandvars(os.path.expanduser(path[0]))) or os.curdir
        is_original = os.path.realpath(folder) == os.path.realpath(self._original.prefix or "")
        return self.scripts if is_original and self._original.kind != "system" else path[0]

    def _own_python(self, program: re.Match[str]) -> str:
        path = os.path.expandvars(program[0].strip('"'))
        is_original = os.path.normcase(os.path.abspath(path)) == os.path.normcase(self._original.executable or "")
        return f'"{self.executable}"' if is_original else program[0]

    def _run(self, executable: str, *arguments: str) -> str:
        done = self._host.run([executable, "-B", *arguments], timeout=self._host.timeout)
        if done.failure:
            raise UsageError(f"cannot make a scratch environment: {executable} {done.failure}: {done.output[-300:]}")
        return done.stdout

    def _copy_interpreter(self) -> None:
        """An embedded Python has no `venv`, but is only a folder. Its `._pth` file may name folders beside it."""
        home = self._original.prefix or ""
        self.executable = os.path.join(self.prefix, "python.exe")
        os.makedirs(self.prefix)
        for name in self._host.list_dir(home):
            source, path = os.path.join(home, name), os.path.join(self.prefix, name)
            if name.endswith("._pth"):
                lines = (self._host.read_text(source) or "").splitlines()
                folders = (os.path.join(home, line) if line.startswith("..") else line for line in lines)
                Path(path).write_text("".join(f"{folder}\n" for folder in folders), encoding="utf-8")
            else:
                self._add(source, path)

    def _fill(self, records: Records) -> None:
        original, site = self._original, self._original.site_packages or ""
        for folder, _, names in os.walk(site, followlinks=True):
            for name in names:
                source = os.path.join(folder, name)
                self._add(source, self.site + source[len(site) :])
        for record in (record for record in records.all if record.root == site and ".." in record.top_level):
            for entry in record.matching(re.compile(r"\n\.\./")):
                self._add(record.absolute(entry.path), os.path.normpath(os.path.join(self.site, entry.path)))
        prefix = original.prefix or ""
        for name in ("pip.conf", "pip.ini"):
            self._add(os.path.join(prefix, name), os.path.join(self.prefix, name))
        if original.kind == "conda" and os.name != "nt":
            # conda's compiled modules find their libraries by a path relative to themselves.
            for name in self._host.list_dir(os.path.join(prefix, "lib")):
                self._add(os.path.join(prefix, "lib", name), os.path.join(self.prefix, "lib", name))
        self._keep_other_folders(site)

    def _keep_other_folders(self, site: str) -> None:
        """The user site and the system's packages stay where they are on the path. No trial changes them."""
        path = self._original.sys_path
        others = [folder for folder in path if folder.endswith("-packages") and folder != site]
        before = [folder for folder in others if site in path and path.index(folder) < path.index(site)]
        before = [folder for folder in before if folder not in self._host.environ.get("PYTHONPATH", "")]
        if others:
            add = f"[site.addsitedir(folder) for folder in {others!a}]"
            lead = f"[sys.path.insert(sys.path.index({self.site!a}), folder) for folder in {before!a}]"
            with open(os.path.join(self.site, "envdoctor-other-folders.pth"), "w") as file:
                file.write(f"import site, sys; {add}; {lead}\n")

    def _add(self, source: str, path: str) -> None:
        if path.startswith(self.prefix + os.sep) and not os.path.lexists(path) and os.path.isfile(source):
            self._place(source, path)
            self._sources[path] = source

    def _place(self, source: str, path: str) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Windows keeps symbolic links for administrators, so there a file on another drive is copied.
        if path.endswith(_HARD_LINKED) or (os.name == "nt" and _LINKED.search(path)):
            with contextlib.suppress(OSError):
                os.link(source, path)
                return
        is_program = os.path.basename(os.path.dirname(path)) in ("bin", "Scripts")
        if os.name != "nt" and (_LINKED.search(path) or (is_program and os.path.getsize(source) > _LARGE_PROGRAM)):
            os.symlink(source, path)
            return
        shutil.copy2(source, path)
        os.chmod(path, os.stat(path).st_mode | 0o200)
        if os.path.dirname(path) == self.scripts:
            self._redirect(path)

    def _redirect(self, script: str) -> None:
        """Or `pytest` would start the original interpreter."""
        content = _SHEBANG.sub(lambda _: b"#!" + os.fsencode(self.executable), Path(script).read_bytes())
        folders = (os.path.dirname(self._original.executable or ""), os.path.dirname(self.executable))
        old, new = (os.fsencode(os.path.join(folder, "python")) for folder in folders)
        Path(script).write_bytes(content.replace(old, new))

    def _state(self) -> tuple[dict[str, tuple[int, int, int]], set[str]]:
        files, folders = {}, set()
        for folder, inner, names in os.walk(self.prefix):
            inner[:] = [name for name in inner if name != "__pycache__"]
            folders.add(folder)
            files.update({(path := os.path.join(folder, name)): _stamp(path) for name in names})
        return files, folders


def _stamp(path: str) -> tuple[int, int, int]:
    status = os.lstat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns
