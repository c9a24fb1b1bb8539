"""Edits of installed files. Checks may not import this."""

from envdoctor.diagnosis import Request, examination_of
from envdoctor.repair.environment import StepFailed
from envdoctor.repair.files import Correction
