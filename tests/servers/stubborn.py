"""A launcher that will not leave: it and a child of its own ignore SIGTERM and the end of their input.

Usage: stubborn.py LOCK COMMAND... It runs COMMAND on its own stdin and stdout. All three processes
hold the file LOCK, so a test knows that they are gone when it can lock that file itself.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time

# Longer than a test waits, and short enough that a failed one leaves nothing for good.
LINGER_SECONDS = 90

lock = os.open(sys.argv[1], os.O_RDONLY | os.O_CREAT)
fcntl.flock(lock, fcntl.LOCK_SH)
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)

if os.fork() == 0:
    time.sleep(LINGER_SECONDS)
elif subprocess.run(sys.argv[2:], pass_fds=[lock]).returncode == 0:
    # A server that crashes takes its launcher with it, and leaves the child an orphan.
    time.sleep(LINGER_SECONDS)
