"""Error messages."""

from envdoctor.engine.discovery import advice_for, check_named
from envdoctor.signatures import GUESSES, SIGNATURE_BY_ID, Signature, scan
