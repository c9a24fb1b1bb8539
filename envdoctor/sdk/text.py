"""Reading pasted text."""

from envdoctor.pasted.hardware import MOST_GPUS, gpu_named
from envdoctor.pasted.notes import DRIVER, MINOR, VERSION, Authority, Notes
