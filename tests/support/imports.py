"""An environment of tiny packages, for checks that really import them."""

import textwrap

from support.cli import run_envdoctor
from support.environments import fake_environment


class Packages:
    def __init__(self, folder):
        self.environment = fake_environment(folder, torch=None)
        self.site = self.environment.site
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()

    def add(self, name, source="", version="1.0", requires=(), files=None, module=None):
        own = {f"{module or name.replace('-', '_')}/__init__.py": textwrap.dedent(source)}
        return self.environment.add(name, version, requires, own | (files or {}))

    def write(self, path, source):
        (self.project / path).parent.mkdir(parents=True, exist_ok=True)
        (self.project / path).write_text(textwrap.dedent(source))

    def run(self, command, *args, env=None):
        options = ("--python", self.environment.python, "--ignore", "torch-missing")
        return run_envdoctor(command, *options, *args, cwd=self.project, env={"HOME": self.home, **(env or {})})

    def check(self, *args, env=None):
        return self.run("check", "--format", "json", *args, env=env)


def problems(result):
    """Severity, id and packages of each error and warning."""
    findings = (finding for finding in result.json["findings"] if finding["severity"] != "info")
    return [(finding["severity"], finding["id"], set(finding["packages"])) for finding in findings]


def imported(result):
    return result.json["snapshot"]["imports"].get("imported", [])


def left_out(result):
    gaps = (gap for gap in result.json["not_checked"] if gap["check"].startswith("import:"))
    return {gap["check"].removeprefix("import:"): gap["reason"] for gap in gaps}


def lazy(**sources):
    """The source of a package that imports each of these submodules only when its name is asked for."""
    return f"SOURCES = {sources!r}\n__all__ = list(SOURCES)\n" + textwrap.dedent(
        """
        def __getattr__(name):
            if name not in SOURCES:
                raise AttributeError(name)
            return __import__("importlib").import_module(f"{__name__}.{SOURCES[name]}")
        """
    )
