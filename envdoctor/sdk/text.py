"""Reading pasted text."""

from envdoctor.pasted.notes import DRIVER, MINOR, MOST_GPUS, VERSION, Authority, Notes, gpu_named
