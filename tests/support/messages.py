"""Error messages, read by the real parsers, signatures and checks."""

from dataclasses import replace

from envdoctor.pasted import snapshot_of
from envdoctor.pasted.excerpt import Excerpt
from support.snapshots import doctor, faults

SITE = "/v/lib/python3.12/site-packages"


def pasted(text, **facts):
    return replace(snapshot_of(Excerpt(text), doctor().matrix), **facts)


def findings(text, **facts):
    return faults(pasted(text, **facts))
