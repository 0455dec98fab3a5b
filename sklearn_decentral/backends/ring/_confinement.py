"""Keeps TensorFlow's server, which listens everywhere, to one network interface."""

import ctypes
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import NamedTuple

from .._connection import BackendError
from .._tf_config import Cluster, split_address

# Linux's numbers for classic BPF: two socket options, three instructions, and a packet's interface.
_ATTACH_FILTER, _ATTACH_REUSEPORT_CBPF = 26, 51
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_INTERFACE_INDEX = 0xFFFFF008
_LOOKUP_SECONDS = 0.5

_guards: list[socket.socket] = []  # One stays for as long as its server is not tied.


class _Route(NamedTuple):
    source: str
    target: str

    @property
    def is_loopback(self) -> bool:
        return ip_address(self.target).is_loopback

    @property
    def is_local(self) -> bool:
        return self.is_loopback or self.source == self.target


@contextmanager
def confined(cluster: Cluster) -> Iterator[list[str]]:
    """Yield the addresses to give to the server. Start it in the block."""
    if sys.platform != "linux":
        yield cluster.addresses
        return
    addresses, interface = _choose_interface(cluster)
    port = split_address(addresses[cluster.rank])[1]
    try:
        _check_port(port, interface)
        guard = _guard(port, interface)
    except OSError as error:
        raise BackendError(
            f"The ring backend cannot listen on port {port} of {interface} alone ({error}). "
            "The port must be free, and before Linux 5.7 the process needs CAP_NET_RAW."
        ) from error
    _guards.append(guard)
    with _sharing_ports():
        yield addresses
    if _tie_server(port, interface, guard):
        _guards.pop().close()


def _choose_interface(cluster: Cluster) -> tuple[list[str], str]:
    """Take loopback if all ranks are on this host, and else the interface of this one's address."""
    import psutil

    hosts, ports = zip(*map(split_address, cluster.addresses), strict=True)
    routes = {host: _find_route(host) for host in set(hosts)}
    remote = [routes[host] for host in hosts if not routes[host].is_local]
    if not remote:
        return [f"127.0.0.1:{port}" for port in ports], "lo"
    # A host's name may mean loopback to itself, or an address that a router translates.
    own, outward = routes[hosts[cluster.rank]], remote[0].source
    own_ip = own.target if own.is_local and not own.is_loopback else outward
    addresses = list(cluster.addresses)
    for rank, host in enumerate(hosts):
        if rank == cluster.rank or routes[host].is_loopback:
            ip = own_ip if rank == cluster.rank else outward
            addresses[rank] = f"[{ip}]:{ports[rank]}" if ":" in ip else f"{ip}:{ports[rank]}"
    interfaces = {
        entry.address.partition("%")[0]: name.partition(":")[0]  # "eth0:1" is an alias.
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
    }
    return addresses, interfaces[own_ip]


def _find_route(host: str) -> _Route:
    """Ask the kernel; nothing is sent. Wait for a name that appears only as its host starts."""
    while True:
        with suppress(socket.gaierror):
            for family, kind, *_, address in socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM):
                with suppress(OSError), socket.socket(family, kind) as probe:
                    probe.connect(address)
                    return _Route(probe.getsockname()[0], probe.getpeername()[0])
            raise BackendError(f"There is no route to {host}, the address of a rank.")
        time.sleep(_LOOKUP_SECONDS)


def _new_listener() -> socket.socket:
    """Choose as gRPC does: one socket for both protocols if IPv6 has a loopback, and else IPv4."""
    try:
        with socket.socket(socket.AF_INET6) as probe:
            probe.bind(("::1", 0))
    except OSError:
        return socket.socket()
    listener = socket.socket(socket.AF_INET6)
    listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    return listener


def _check_port(port: int, interface: str) -> None:
    """Fail here, and not by sharing another job's port or once the server listens."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("", port))
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())


def _guard(port: int, interface: str) -> socket.socket:
    """Listen first on a shared port, take the connections from other interfaces, and answer none.

    The kernel has to sort them: TensorFlow holds the GIL until all ranks have connected.
    """
    guard = _new_listener()
    guard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    guard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    _attach(guard, _ATTACH_FILTER, [(_RETURN, 0, 0, 0)])  # Keep 0 bytes of a packet.
    guard.bind(("", port))
    guard.listen()
    choose_listener = [
        (_LOAD, 0, 0, _INTERFACE_INDEX),
        (_JUMP_IF_EQUAL, 2, 0, socket.if_nametoindex("lo")),
        (_JUMP_IF_EQUAL, 1, 0, socket.if_nametoindex(interface)),
        (_RETURN, 0, 0, 0),  # The guard.
        (_RETURN, 0, 0, 1),  # The server.
    ]
    _attach(guard, _ATTACH_REUSEPORT_CBPF, choose_listener)
    return guard


def _attach(listener: socket.socket, option: int, program: Sequence[tuple[int, ...]]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    pointer = struct.pack("HP", len(program), ctypes.addressof(code))
    listener.setsockopt(socket.SOL_SOCKET, option, pointer)


@contextmanager
def _sharing_ports() -> Iterator[None]:
    name = "TF_GRPC_REUSE_PORT"
    before, os.environ[name] = os.environ.get(name), "true"
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _tie_server(port: int, interface: str, guard: socket.socket) -> bool:
    """Bind the server's socket to the interface, and tell whether it was found."""
    import psutil

    listeners = [c for c in psutil.Process().net_connections("tcp") if c.status == "LISTEN"]
    servers = [c for c in listeners if c.laddr.port == port and c.fd != guard.fileno()]
    for found in servers:
        with socket.fromfd(found.fd, found.family, found.type) as server:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
    return bool(servers)
