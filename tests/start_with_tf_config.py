"""A minimal launcher: python -m tests.start_with_tf_config N command ..."""

import json
import os
import signal
import socket
import subprocess
import sys

n_processes, *command = sys.argv[1:]
placeholders = [socket.socket() for _ in range(int(n_processes))]
for placeholder in placeholders:
    placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    placeholder.bind(("127.0.0.1", 0))
cluster = {"worker": [f"127.0.0.1:{placeholder.getsockname()[1]}" for placeholder in placeholders]}

ranks = []
for index in range(int(n_processes)):
    config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
    ranks.append(subprocess.Popen(command, env=os.environ | {"TF_CONFIG": json.dumps(config)}))
signal.signal(signal.SIGTERM, lambda *_: [rank.kill() for rank in ranks])
sys.exit(any([rank.wait() for rank in ranks]))  # noqa: C419  # Waits for all of them.
