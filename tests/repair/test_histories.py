"""Any history of repairs, interruptions, the user's own changes and undos, against real installers.

Each apply and undo runs in a forked process, which gets real signals. Only the half-written package is staged.
"""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field, replace

import psutil
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from envdoctor.fixes.installers import Conda
from envdoctor.model.fix import Install, Rename, Uninstall
from envdoctor.model.plan import Outcome
from envdoctor.probes.host import Host
from envdoctor.repair.apply import Repairer
from envdoctor.repair.environment import Environment, StepFailed
from envdoctor.repair.installing import Runner
from envdoctor.repair.journal import Journal
from envdoctor.repair.undo import undo
from support.conda_channels import conda_workshop
from support.repairs import WHEELS, workshop

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

NAMES = sorted({release.split("-")[0] for release in WHEELS})
INSTALLS = st.sampled_from([Install((release.replace("-", "=="),)) for release in WHEELS])
PACKAGE_STEPS = INSTALLS | st.sampled_from([Uninstall((name,)) for name in ("alpha", "beta", "gamma")])
PLANS = st.lists(st.just(Install(("alpha==2",))) | PACKAGE_STEPS, min_size=1, max_size=2)
ENDINGS = ("failure", "ctrl-c", "sigterm", "sigkill", "sigkill to the job", "power cut")
# How the run ends, and how far the installer has got by then.
FAULTS = st.none() | st.tuples(st.sampled_from(ENDINGS), st.sampled_from(("unstarted", "halfway", "finished")))


@dataclass(eq=False)
class FaultyRunner:
    """A Runner whose first installer meets the fault."""

    runner: Runner
    fault: tuple | None

    def __getattr__(self, name):
        return getattr(self.runner, name)

    def run(self, command, descriptors):
        if self.fault is None:
            return self.runner.run(command, descriptors)
        ending, progress = self.fault
        folder = self.environment.python.site_packages
        earlier = set(os.listdir(folder))
        if ending == "sigkill" and progress == "finished":
            # The installer outlives envdoctor.
            return self.runner.run(["sh", "-c", 'kill -KILL $PPID; exec "$@"', "sh", *command], descriptors)
        if progress != "unstarted":
            self.runner.run(command, descriptors)
        if progress == "halfway" and "conda-meta" not in os.listdir(self.environment.prefix):
            for name in sorted(set(os.listdir(folder)) - earlier):
                if name.endswith(".dist-info"):
                    os.unlink(f"{folder}/{name}/INSTALLER")
                    os.unlink(f"{folder}/{name}/METADATA")
                    break
        return self._end(ending)

    def _end(self, ending):
        if ending == "failure":
            raise StepFailed("the download failed")
        if ending == "power cut":
            for child in psutil.Process().children():
                child.kill()
        if ending == "sigkill to the job":
            os.killpg(0, signal.SIGKILL)
        signal.raise_signal({"ctrl-c": signal.SIGINT, "sigterm": signal.SIGTERM}.get(ending, signal.SIGKILL))


@dataclass
class Repair:
    """What the test expects of one journal entry."""

    # The earlier version of each package that is still as this repair left it.
    earlier: dict = field(default_factory=dict)
    # Those that it removed. Absent again after a detour, they cannot be told from untouched ones.
    removed: dict = field(default_factory=dict)
    # Packages that were there at any time while it ran.
    seen: set = field(default_factory=set)
    # Packages that the user has added since.
    users_own: set = field(default_factory=set)
    is_disturbed: bool = False


def stamps_of(paths):
    """Asked for a package that is already there as a dependency, uv only adds REQUESTED to it and to its RECORD."""

    def stamp(path):
        if path.name == "RECORD":
            return {line for line in path.read_text().splitlines() if "/REQUESTED," not in line}
        return path.stat().st_mtime_ns

    return {path: stamp(path) for path in paths if path.name != "REQUESTED"}


class History(RuleBasedStateMachine):
    def __init__(self, shop, installer):
        super().__init__()
        self.shop, self.installer = shop, installer
        self.environment = Environment(installer.python, Host(shop.env))
        self.path, self.to = shop.folder / "project/torch.py", shop.folder / "project/torch_local.py"
        shutil.rmtree(shop.environment.prefix)
        shutil.copytree(shop.folder / "pristine", shop.environment.prefix, symlinks=True)
        shutil.rmtree(self.path.parent, ignore_errors=True)
        self.path.parent.mkdir()
        self.path.write_text("first")
        self.repairs = []
        self.is_disturbed = False
        self.first_files = self.files()

    @initialize(plan=PLANS, renames=st.booleans(), fault=FAULTS)
    def first_apply(self, plan, renames, fault):
        self.apply(plan, renames, fault)

    @rule(plan=PLANS, renames=st.booleans(), fault=FAULTS)
    def apply(self, plan, renames, fault):
        steps = [Rename(str(self.path), str(self.to)), *plan] if renames else plan
        versions, installations = self.versions(), self.installations()
        self.run(lambda runner, outcome: Repairer(runner, outcome, None, print).apply(steps), fault)
        if len(Journal(self.environment).entries) > len(self.repairs):
            self.repairs.append(Repair())
        for repair in self.repairs[-1:]:
            repair.seen |= {name for name in NAMES if versions[name] or self.versions()[name]}
            repair.users_own -= repair.seen
        for name in self.moved_since(installations) if self.repairs else ():
            self.repairs[-1].earlier.setdefault(name, versions[name])
        self.note_removals()
        self.note_power_cut(fault)

    @rule(step=PACKAGE_STEPS, again=st.booleans())
    def user_runs_an_installer(self, step, again):
        installations = self.installations()
        for command in self.installer.commands(replace(step, reinstall=again) if isinstance(step, Install) else step):
            subprocess.run(command, env=self.shop.env, capture_output=True)
        for name in self.moved_since(installations):
            for repair in self.repairs:
                repair.earlier.pop(name, None)
                if name not in repair.seen:
                    repair.users_own.add(name)
        self.disturb()

    @rule(name=st.sampled_from(["torch.py", "torch_local.py"]))
    def user_writes_a_file(self, name):
        with open(self.path.with_name(name), "a") as file:
            file.write(f"more of {name}")
        self.disturb()

    @precondition(lambda self: self.repairs)
    @rule(fault=FAULTS)
    def undo(self, fault):
        repair, versions, own_files = self.repairs[-1], self.versions(), self.own_files()
        outcome = self.run(undo, fault)
        now = self.versions()
        may_move = repair.earlier.keys() | {name for name in repair.removed if versions[name] is None}
        assert {name for name in NAMES if now[name] != versions[name]} <= may_move
        assert self.own_files() == own_files
        for name in may_move - repair.earlier.keys():
            if now[name] is not None:
                repair.earlier[name] = repair.removed[name]
        self.note_removals()
        self.note_power_cut(fault)
        if fault is None and not repair.is_disturbed:
            assert (outcome.result, outcome.problems) == ("undone", [])
        if outcome and outcome.result == "undone" and not repair.is_disturbed:
            assert {name: now[name] for name in repair.earlier} == repair.earlier
        if fault is None and repair.is_disturbed:
            self.require_later_packages_to_work(repair, versions, now)
        del self.repairs[len(Journal(self.environment).entries) :]

    def teardown(self):
        """Undos come to an end, and leave no trace of repairs that nobody disturbed."""
        if sys.exc_info()[1] is None:
            for _ in range(12):
                if self.repairs:
                    self.undo(None)
            assert not self.shop.journal.exists()
            if not self.is_disturbed:
                assert self.files() == self.first_files

    def require_later_packages_to_work(self, repair, versions, now):
        for name, works in (("epsilon", lambda v: v["gamma"]), ("zeta", lambda v: (v["beta"] or "") >= "2")):
            if name in repair.users_own and now[name] and works(versions):
                assert works(now)

    def run(self, action, fault):
        """Returns the outcome, or None if the process was killed."""
        stamps, result = self.stamps(), self.shop.folder / "outcome"
        result.unlink(missing_ok=True)
        read_end, write_end = os.pipe()
        child = os.fork()
        if child == 0:
            outcome = Outcome()
            try:
                os.setpgid(0, 0)
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, signal.default_int_handler)
                # The pipe closes when the last process that this one started has ended.
                sys.stderr = open(write_end, "w")  # noqa: SIM115
                with contextlib.suppress(KeyboardInterrupt):
                    action(FaultyRunner(Runner(self.environment, self.installer, lambda _: None), fault), outcome)
                result.write_bytes(pickle.dumps(outcome))
            except Exception as error:
                result.write_bytes(pickle.dumps(error))
            finally:
                os._exit(0)
        os.close(write_end)
        with open(read_end, "rb") as output:
            output.read()
        os.waitpid(child, 0)
        if not result.exists():
            return None
        outcome = pickle.loads(result.read_bytes())
        assert isinstance(outcome, Outcome), outcome
        assert outcome.changed == (self.stamps() != stamps)
        return outcome

    def note_removals(self):
        for repair in self.repairs[-1:]:
            for name, version in repair.earlier.items():
                if not any(self.shop.environment.site.glob(f"{name}-*/METADATA")):
                    repair.removed[name] = version

    def note_power_cut(self, fault):
        if fault and fault[0] == "power cut":
            self.disturb()

    def disturb(self):
        self.is_disturbed = True
        for repair in self.repairs:
            repair.is_disturbed = True

    def paths(self):
        found = [*self.shop.environment.site.rglob("*"), *self.path.parent.iterdir()]
        return [path for path in found if path.is_file() and path.suffix != ".pyc" and "pip" not in path.parts]

    def stamps(self):
        return stamps_of(self.paths()) | self.installations()

    def files(self):
        return {path: path.read_bytes() for path in self.paths() if path.name == "METADATA" or path.suffix == ".py"}

    def own_files(self):
        return sorted(path.read_text() for path in self.path.parent.iterdir())

    def versions(self):
        modules = {name: self.shop.environment.site / f"{name}.py" for name in NAMES}
        return {name: module.read_text().split("'")[1] if module.exists() else None for name, module in modules.items()}

    def installations(self):
        site, records = self.shop.environment.site, self.shop.environment.prefix / "conda-meta"
        marks = {name: [*site.glob(f"{name}-*/*"), *records.glob(f"{name}-*")] for name in NAMES}
        return {name: stamps_of(paths) for name, paths in marks.items()}

    def moved_since(self, installations):
        return [name for name, marks in self.installations().items() if marks != installations[name]]


def explore(shop, installer, examples, steps):
    shutil.copytree(shop.environment.prefix, shop.folder / "pristine", symlinks=True)
    limits = settings(max_examples=examples, stateful_step_count=steps, suppress_health_check=list(HealthCheck))
    # Shrinking would take many minutes.
    limits = settings(limits, phases=[Phase.generate])
    run_state_machine_as_test(lambda: History(shop, installer), settings=limits)


@pytest.mark.parametrize(("examples", "steps"), [(12, 5), pytest.param(200, 10, marks=pytest.mark.heavy)])
@pytest.mark.slow
def test_with_uv(shop, examples, steps):
    explore(shop, shop.installer(), examples, steps)


@pytest.mark.heavy
def test_with_pip(tmp_path):
    shop = workshop(tmp_path)
    subprocess.run([shop.environment.python, "-m", "ensurepip"], check=True, capture_output=True)
    shop.env["PATH"] = "/usr/bin:/bin"
    explore(shop, shop.installer(), 25, 6)


@pytest.mark.heavy
@pytest.mark.parametrize(("program", "examples"), [("micromamba", 60), ("conda", 10)])
def test_with_conda(tmp_path, program, examples):
    shop = conda_workshop(tmp_path, program)
    explore(shop, replace(shop.installer(), conda=Conda(frozenset(NAMES))), examples, 6)
