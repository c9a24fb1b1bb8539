"""An example pack for the Sprocket, a made-up accelerator that the package sprocket-torch drives."""

from envdoctor import Pack, When

PACK = Pack("sprocket", __name__, when=When(packages=("sprocket-*",), paths=("/dev/sprocket[0-9]*",)))
