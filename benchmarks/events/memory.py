"""The peak memory of one reelwright command.

python benchmarks/events/memory.py predict RUN ten-hours.mp4 --out found
"""

import resource
import subprocess
import sys
import time

started = time.monotonic()
subprocess.run([sys.executable, "-m", "reelwright", *sys.argv[1:]], check=True)
print(f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:,.0f} MiB, {time.monotonic() - started:.0f} s")
