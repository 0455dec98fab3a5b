"""Eight hosts on a slow network, on one machine. Needs root, iproute2 and vde2.

    python asv_bench/rig.py --mbit 5 --delay 25 python fit.py

runs the command on every host, with its TF_CONFIG. The hosts are network namespaces on one bridge,
with no route to anywhere else. All of it lives in namespaces of the rig's own, so the kernel
removes it when the command ends, when the time is up, or when the rig is killed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

_PRIVATE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_TCP = {"tcp_congestion_control": "reno", "tcp_slow_start_after_idle": 0}


def run(line, host=None):
    inside = [] if host is None else ["ip", "netns", "exec", f"host{host}"]
    return subprocess.check_output([*inside, "sh", "-c", line], text=True)


def address(host):
    return f"10.0.0.{host + 1}"


def hardware_address(host):
    return f"02:00:00:00:00:{host + 1:02x}"


def make_link(near, far, delay):
    """A packet crosses two links, so each adds half of the delay."""
    if not delay:
        run(f"ip link add {near} type veth peer name {far}")
        return
    # wirefilter garbles bursts that reach it through pipes, so each end gets a hub with a socket.
    sockets = [Path("/run/netns", end) for end in (near, far)]
    for socket in sockets:
        run(f"vde_switch --hub --daemon --tap {socket.name} --sock {socket}")
    halves = "-d", f"LR{delay // 2}", "-d", f"RL{delay - delay // 2}"
    command = ["wirefilter", *halves, "-v", ":".join(map(str, sockets))]
    subprocess.Popen(
        command, stdin=os.pipe()[0], stdout=subprocess.DEVNULL
    )  # It ends with its input.


def add_host(host, options):
    near, port = f"near{host}", f"port{host}"
    run(f"ip netns add host{host}")
    make_link(near, port, options.delay)
    run(f"ip link set {near} netns host{host} && ip link set {port} master switch up")
    run(f"ip link set {near} name eth0 address {hardware_address(host)} up", host)
    run(f"ip link set lo up && ip address add {address(host)}/24 dev eth0", host)
    for name, value in _TCP.items():  # Other settings lose time to the shaping itself.
        run(f"echo {value} > /proc/sys/net/ipv4/{name}", host)
    for other in set(range(options.hosts)) - {host}:
        run(f"ip neighbour add {address(other)} lladdr {hardware_address(other)} dev eth0", host)
    if options.mbit:
        bucket = f"root tbf rate {options.mbit}mbit burst 4kb limit 4mb"
        run(f"tc qdisc add dev eth0 {bucket}", host)
        run(f"tc qdisc add dev {port} {bucket}")


def count_segments(host):
    """Return how many TCP segments a host has sent, and how many again."""
    names, values = (line.split() for line in run("grep Tcp: /proc/net/snmp", host).splitlines())
    return [int(values[names.index(name)]) for name in ("OutSegs", "RetransSegs")]


def run_job(options):
    hosts = range(options.hosts)
    Path("/run/netns").mkdir(exist_ok=True)
    run("mount -t tmpfs rig /run/netns && ip link add name switch up type bridge")
    for host in hosts:
        add_host(host, options)
    cluster, ranks = {"worker": [f"{address(host)}:7000" for host in hosts]}, []
    for host in hosts:
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": host}})
        variables = os.environ | {"TF_CONFIG": config, "NO_GCE_CHECK": "true"}
        command = ["ip", "netns", "exec", f"host{host}", *options.command]
        ranks.append(subprocess.Popen(command, env=variables))
    deadline = time.monotonic() + options.seconds
    while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
        if time.monotonic() > deadline:
            sys.exit(f"Stopped after {options.seconds:g} s. Raise --seconds.")
        time.sleep(0.2)
    sent, again = map(sum, zip(*map(count_segments, hosts), strict=True))
    print(f"{again:,} of {sent:,} TCP segments were sent again.", file=sys.stderr)
    sys.exit(int(any(codes)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--hosts", type=int, default=8)
    parser.add_argument(
        "--mbit", type=float, default=0, help="of each link, each way; 0 is no limit"
    )
    parser.add_argument("--delay", type=int, default=0, help="milliseconds from host to host")
    parser.add_argument("--seconds", type=float, default=1800, help="after which it stops")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command or not 1 <= options.hosts <= 250:
        parser.error("give a command, and from 1 to 250 hosts")
    if os.environ.pop("RIG_IS_PRIVATE", None) and os.getpid() == 1:
        run_job(options)
    command = [*_PRIVATE, sys.executable, *sys.argv]
    os.execvpe(command[0], command, os.environ | {"RIG_IS_PRIVATE": "yes"})
