"""Packages that are overwritten, damaged or hidden."""

from envdoctor.sdk.manifest import Pack

PACK = Pack("packages", __name__)
