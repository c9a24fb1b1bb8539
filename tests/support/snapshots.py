"""Snapshots written out by hand, and the real checks run on them."""

from dataclasses import replace
from functools import cache

from envdoctor.diagnosis import Doctor
from envdoctor.engine.discovery import discover
from envdoctor.fixes.commands import CommandWriter
from envdoctor.matrix import load_matrix
from envdoctor.model.report import Policy
from envdoctor.model.snapshot import Snapshot


def snapshot(**facts):
    """Whatever is not given is unknown."""
    return Snapshot(**facts)


class TrustingDoctor(Doctor):
    """It takes a snapshot for one of this machine, whose paths may go into commands."""

    def _writer_for(self, snapshot, request):
        return super()._writer_for(snapshot, request) if request else CommandWriter.of(snapshot)


@cache
def doctor():
    return TrustingDoctor(discover(), load_matrix())


def judge(facts, require=(), **policy):
    report = replace(doctor(), policy=Policy(require=tuple(require), **policy)).report(facts)
    assert report.crashes == facts.crashes
    return report


def ids(report, severity=None):
    return [finding.id for finding in report.findings if severity in (None, finding.severity)]


def faults(facts):
    """The errors and warnings."""
    return [finding for finding in judge(facts).findings if finding.severity != "info"]
