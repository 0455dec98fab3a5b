"""Run a ring job while knocking on its ports: python -m tests.backends.ring.knock_on_a_ring layout

Start it in a network namespace of its own, which becomes the job's first host. That has two links,
"job" and "other", to a second namespace, which knocks and may be the job's second host.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

LAYOUTS = {  # The last rank of "two-hosts" is remote. A host's name often means 127.0.1.1 to it.
    "one-host": ["10.1.0.1:7000", "localhost:7001"],
    "two-hosts": ["10.1.0.1:7000", "127.0.1.1:7001", "10.1.0.2:7002"],
}
LINKS = {"job": ("10.1.0.", "fd01::"), "other": ("10.2.0.", "fd02::")}
RANK = """
import sys
from sklearn_decentral.backends import RingGossipBackend
backend = RingGossipBackend(timeout=200)
print(backend.allreduce(1), flush=True)
sys.stdin.read()
"""


def ip(*lines):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def configure_links(host):
    for name, (v4, v6) in LINKS.items():
        ip(f"address add {v4}{host}/24 dev {name}", f"address add {v6}{host}/64 dev {name} nodad")
        ip(f"link set {name} up", "link set lo up")


@contextmanager
def inside(namespace):
    """Move this thread to a namespace for a while. What it starts there stays there."""
    with open("/proc/thread-self/ns/net") as home:
        os.setns(namespace)
        try:
            yield
        finally:
            os.setns(home)


def make_second_host():
    with open("/proc/thread-self/ns/net") as first, inside(first):
        os.unshare(os.CLONE_NEWNET)
        there = f"/proc/{os.getpid()}/fd/{first.fileno()}"
        ip(*(f"link add name {name} type veth peer name {name} netns {there}" for name in LINKS))
        configure_links(2)
        second = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    configure_links(1)
    return second


def knock(ports, seconds):
    """Return the first host's addresses that answer."""
    answers = set()
    for host in (f"{prefix}1" for prefixes in LINKS.values() for prefix in prefixes):
        for port in ports:
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as client:
                client.settimeout(seconds)
                if client.connect_ex((host, port)) == 0:
                    answers.add(host)
    return answers


def start_rank(addresses, index):
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    variables = os.environ | {"TF_CONFIG": json.dumps(config)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", RANK], env=variables, **pipes)


def main(addresses):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    second, started, answers = make_second_host(), threading.Event(), set()

    def keep_knocking():
        with inside(second):
            while not started.wait(0.001):
                answers.update(knock([7000, 7001], 0.002))

    knocker = threading.Thread(target=keep_knocking, daemon=True)
    knocker.start()
    ranks = [start_rank(addresses, index) for index in (0, 1)]
    if len(addresses) == 3:
        with inside(second):
            ranks.append(start_rank([a.replace("127.0.1.1", "10.1.0.1") for a in addresses], 2))
    assert [int(rank.stdout.readline()) for rank in ranks] == [len(ranks)] * len(ranks)
    started.set()
    knocker.join()
    listeners = subprocess.check_output(["ss", "-Hltn"], text=True).splitlines()
    open_port = socket.create_server(("", 7100), family=socket.AF_INET6, dualstack_ipv6=True)
    with open_port, inside(second):
        assert len(knock([7100], 10)) == 4  # An open port does answer.
        answers |= knock([int(line.split()[3].split(":")[-1]) for line in listeners], 10)
    for rank in ranks:
        rank.stdin.close()
    assert [rank.wait() for rank in ranks] == [0] * len(ranks)
    print(f"{len(listeners)} ports answer on {sorted(answers)}")


if __name__ == "__main__":
    main(LAYOUTS[sys.argv[1]])
