"""Runs the real payload for each request on stdin, in one process, so that torch is imported once."""

import json
import os
import sys

from envdoctor.payloads import ops

for line in sys.stdin:
    messages = []
    ops.main(messages.append, json.loads(line))
    print(json.dumps({key: value for message in messages for key, value in message.items()}), flush=True)
# As the runner does: tearing torch down takes a second.
os._exit(0)
