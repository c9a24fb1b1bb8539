"""Error messages and pasted text, and failures that nothing else accounts for."""

from envdoctor.sdk.manifest import Pack

PACK = Pack("messages", __name__)
