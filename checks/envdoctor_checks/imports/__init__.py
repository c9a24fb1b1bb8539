"""Packages that were imported, or that a traceback shows to have failed."""

from envdoctor.sdk.manifest import Pack

PACK = Pack("imports", __name__)
