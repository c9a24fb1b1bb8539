"""A Windows Python laid out in a folder of any system, and a stand-in for the child that asks Windows."""

import json
import os
import sys
from dataclasses import replace

from packaging.markers import default_environment

from envdoctor.matrix import load_matrix
from envdoctor.model.python import Interpreter
from envdoctor.probes.collect import collect
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor_checks.windows import loading
from support.dlls import dll
from support.environments import FakeEnvironment
from support.hidden_gpus import without_real_gpus
from support.snapshots import judge

MUTEX = "_Mtx_lock"
TENSOR = "?sizes@TensorImpl@c10@@QEBA?AV?$ArrayRef@_J@2@XZ"
_MARKERS = {"sys_platform": "win32", "os_name": "nt", "platform_system": "Windows", "platform_machine": "AMD64"}
_OF_COMPILERS = ("host-compiler", "toolkit-missing", "triton-missing")
_STAND_IN = """
import json, os

def main(send, arguments):
    with open(os.environ["QUESTIONS"], "a") as log:
        print(*arguments["dlls"], sep="\\n", file=log)
    for dll in arguments["dlls"]:
        send({"dll": dll})
        error = json.loads(os.environ["ANSWERS"]).get(os.path.basename(dll).lower(), 0 if os.path.isabs(dll) else 126)
        if error == "crash":
            os._exit(5)
        send({"dll": dll, "error": error})
"""


def runtime(version="14.44.35211.0", exports=(MUTEX,), **options):
    return dll(exports=exports, version=version, **options)


def c10(imports=None, **options):
    usual = {"MSVCP140.dll": [MUTEX], "KERNEL32.dll": ["Sleep"], "api-ms-win-crt-heap-l1-1-0.dll": ["malloc"]}
    return dll(usual | (imports or {}), [TENSOR], **options)


class WindowsHost(FakeEnvironment):
    def __init__(self, folder, monkeypatch):
        super().__init__(folder / "py")
        self.folder, self.system = folder, folder / "Windows" / "System32"
        # Windows' error codes by file name. Otherwise it loads any path, and no bare name.
        self.answers = {}
        self.variables = {"SYSTEMROOT": os.environ.get("SYSTEMROOT", ""), "PATH": folder / "tools", "SHELL": "pwsh"}
        self.kind = "system"
        self.write(folder / "stand_in.py", _STAND_IN.encode())
        monkeypatch.setattr(loading, "_PAYLOAD", str(folder / "stand_in.py"))
        self.write(self.prefix / "python.exe", dll())
        self.write(self.system / "kernel32.dll", b"is never read")
        self.write(self.system / "msvcp140.dll", runtime())

    @property
    def site(self):
        return self.prefix / "Lib" / "site-packages"

    @property
    def questions(self):
        log = self.folder / "questions"
        return log.read_text().splitlines() if log.exists() else []

    def write(self, path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def install_torch(self, version="2.5.1+cpu", **dlls):
        files = {f"torch/lib/{name}.dll": data for name, data in {"c10": c10(), **dlls}.items()}
        files["torch/_C.cp311-win_amd64.pyd"] = dll({"c10.dll": [TENSOR]})
        self.add_torch(version, files=files)

    def conda_package(self, name, files):
        for path, data in files.items():
            self.write(self.prefix / path, data)
        self.write(self.prefix / "conda-meta" / f"{name}.json", json.dumps({"files": list(files)}).encode())
        self.kind = "conda"

    def snapshot(self):
        prefix, site = str(self.prefix), str(self.site)
        python = Interpreter("3.11.9", "python.exe", kind=self.kind, prefix=prefix, base_prefix=prefix)
        modules = {"torch": str(self.site / "torch"), "pip": str(self.site / "pip")}
        python = replace(python, site_packages=site, sys_path=(site,), modules=modules)
        variables = self.variables | {
            "ENVDOCTOR_SYSROOT": self.folder,
            "ANSWERS": json.dumps(self.answers),
            "QUESTIONS": self.folder / "questions",
        }
        host = Host(without_real_gpus({name: str(value) for name, value in variables.items()}))
        markers = {**default_environment(), **_MARKERS}
        found = collect(Examination(host, sys.executable, python, load_matrix(), markers, depth="quick"))
        assert found.crashes == ()
        return found

    def faults(self):
        """The errors and warnings, but for those about the compilers that it lacks."""
        findings = judge(self.snapshot()).findings
        return [each for each in findings if each.severity != "info" and each.id not in _OF_COMPILERS]
