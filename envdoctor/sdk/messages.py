"""Error messages."""

from envdoctor.signatures import SIGNATURES, scan
