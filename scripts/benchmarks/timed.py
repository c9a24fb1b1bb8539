"""Run a command, and write its seconds and peak megabytes to the file named first.

Linux counts the peak memory of whoever starts a program as that program's too, so the starter has to be this small.
"""

import os
import sys
import time

if __name__ == "__main__":
    figures_path, *command = sys.argv[1:]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    with open(figures_path, "w") as figures:
        print(time.perf_counter() - start, usage.ru_maxrss / 1024, file=figures)
    sys.exit(os.waitstatus_to_exitcode(status))
