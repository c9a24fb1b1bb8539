"""Reading pasted text."""

from envdoctor.pasted.notes import DRIVER, MINOR, VERSION, Authority, Notes
from envdoctor.pasted.readers.gpu_names import MOST_GPUS, gpu_named
