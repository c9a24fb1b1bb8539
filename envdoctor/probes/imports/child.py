"""Runs the contained child that imports, and carries on past a package that crashes or hangs it."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.fact import Json, Unknown
from envdoctor.probes.examination import Examination
from envdoctor.probes.imports.wanted import Wanted
from envdoctor.probes.process import Completed
from envdoctor.probes.smoke import child_variables

# An import hangs when it has neither begun nor finished a module for a fifth of `--timeout`, or for this long.
_LEAST_STALL_SECONDS = 30.0
_PATIENCE_SECONDS = 60.0
_LARGEST_SETTINGS = 1 << 16


@frozen
class Attempt:
    wanted: Wanted
    # What the child said of it. Empty if it never answered.
    answer: dict[str, Json]
    process: Completed
    scratch: str
    # The modules that were being imported when the child ended, outermost first.
    stack: tuple[str, ...] = ()
    hung: bool = False

    @property
    def used_network(self) -> bool:
        return self.answer["network"] if self.answer else os.path.exists(os.path.join(self.scratch, "network"))

    @property
    def wrote_settings(self) -> bool:
        return any(names for _, _, names in os.walk(os.path.join(self.scratch, "home")))


@dataclass
class ImportRunner:
    examination: Examination
    # The modules that crash or hang by themselves, each with the attempt that showed it. Later children keep out.
    fatal: dict[str, Attempt] = field(default_factory=dict)

    @property
    def stall_seconds(self) -> float:
        timeout = self.examination.timeout
        return min(timeout, max(timeout / 5, _LEAST_STALL_SECONDS))

    def together(self, wanted: Sequence[Wanted]) -> Iterator[Attempt]:
        """It ends early when they have taken `--timeout` between them. The time that a hang took does not count."""
        seconds_left = self.examination.timeout
        while wanted and seconds_left > 0:
            began = time.monotonic()
            attempts = self._run(wanted, seconds_left)
            if not attempts:
                return
            seconds_left -= time.monotonic() - began - self.stall_seconds * attempts[-1].hung
            yield from attempts
            wanted = wanted[len(attempts) :]

    def alone(self, wanted: Wanted, earlier: Attempt | None = None) -> Attempt | None:
        """None if time ran out."""
        return next(iter(self._run([wanted], self.examination.timeout, earlier)), None)

    def _copy_settings(self, earlier: str, scratch: str) -> None:
        """A package that wrote its defaults into the empty home, as Keras does, gets the user's own this time."""
        environ, earlier_home = self.examination.host.environ, os.path.join(earlier, "home")
        home = environ.get("HOME") or environ.get("USERPROFILE")
        for folder, _, names in os.walk(earlier_home) if home else ():
            for name in names:
                inside = os.path.relpath(os.path.join(folder, name), earlier_home)
                own, copy = os.path.join(home or "", inside), os.path.join(scratch, "home", inside)
                with contextlib.suppress(OSError):
                    if os.path.isfile(own) and os.path.getsize(own) <= _LARGEST_SETTINGS:
                        os.makedirs(os.path.dirname(copy), exist_ok=True)
                        shutil.copyfile(own, copy)

    def _run(self, wanted: Sequence[Wanted], seconds: float, earlier: Attempt | None = None) -> list[Attempt]:
        examination = self.examination
        scratch = examination.scratch_folder()
        if isinstance(scratch, Unknown):
            raise UsageError(scratch.reason)
        if earlier:
            self._copy_settings(earlier.scratch, scratch)
        with open(os.path.join(scratch, "items.json"), "w") as file:
            json.dump([vars(each) for each in wanted], file)
        watch = _Watch(examination, wanted, scratch, self.stall_seconds, seconds)
        try:
            answer = examination.host.run_payload(
                examination.executable,
                "package_imports",
                {"scratch": scratch, "contain": "namespace", "fatal": sorted(self.fatal)},
                timeout=seconds + self.stall_seconds,
                env=child_variables(examination, scratch)
                | ({"CUDA_VISIBLE_DEVICES": ""} if examination.target else {}),
                keep_waiting=watch.keep_waiting,
            )
        finally:
            watch.show(None)
        attempts = [
            Attempt(each, said, answer.process, scratch) for each, said in zip(wanted, answer.messages, strict=False)
        ]
        if len(attempts) < len(wanted) and (watch.hung or not answer.process.timed_out):
            stack = tuple(watch.position().split()[1:])
            attempts.append(Attempt(wanted[len(attempts)], {}, answer.process, scratch, stack, watch.hung))
        return attempts


class _Watch:
    """Follows the child's position, for the user to see and to tell slow from hung."""

    def __init__(
        self, examination: Examination, wanted: Sequence[Wanted], scratch: str, stall: float, seconds: float
    ) -> None:
        self._examination, self._wanted, self._stall = examination, wanted, stall
        self._file = os.path.join(scratch, "position")
        self._moved = time.monotonic()
        self._deadline = self._moved + seconds
        self._announce = examination.host.announcer("the packages to import", _PATIENCE_SECONDS)
        self._position = ""
        self._label: str | None = None
        self.hung = False

    def position(self) -> str:
        return (self._examination.host.read_text(self._file, 1 << 14) or "").partition("\n")[0]

    def keep_waiting(self) -> bool:
        now, position = time.monotonic(), self.position()
        if position == self._position:
            self.hung = now - self._moved > self._stall
            return not self.hung and self._announce()
        self._position, self._moved = position, now
        if (number := position.partition(" ")[0]).isdecimal() and int(number) < len(self._wanted):
            count = f" ({int(number) + 1} of {len(self._wanted)})" if len(self._wanted) > 1 else ""
            self.show(f"importing {self._wanted[int(number)].module}{count}")
        return now < self._deadline and self._announce()

    def show(self, label: str | None) -> None:
        if label != self._label:
            if self._label:
                self._examination.progress(self._label, True)
            if label:
                self._examination.progress(label, False)
            self._label = label
