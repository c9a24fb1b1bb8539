"""Installers' output."""

from envdoctor.sdk.manifest import Pack

PACK = Pack("installs", __name__)
