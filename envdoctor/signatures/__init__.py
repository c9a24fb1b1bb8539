"""Error messages as data: the tables, and a scanner that finds their rows in text."""

from envdoctor.signatures.scanner import scan
from envdoctor.signatures.table import KEYWORDS, SIGNATURES

__all__ = ["KEYWORDS", "SIGNATURES", "scan"]
