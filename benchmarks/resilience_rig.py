"""Real nodes that are each other's peers, on loopback, for tests and benchmarks."""

import contextlib
import socket
import threading
from pathlib import Path

from service_rig import NodeProcess, wait_for


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Tap:
    """A TCP proxy to one port. It records what passes, and when `cut` it swallows everything, as a partition does."""

    def __init__(self, port):
        self.cut, self.streams, self._target = False, [], ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=self._listener.accept()[:1], daemon=True).start()

    def _join(self, caller):
        with caller, contextlib.suppress(OSError), socket.create_connection(self._target) as callee:
            for end in (caller, callee):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=(callee, caller), daemon=True)
            back.start()
            self._pump(caller, callee)
            back.join()

    def _pump(self, source, sink):
        self.streams.append(stream := bytearray())
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                if not self.cut:
                    stream += chunk
                    sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class Peers:
    """Nodes by name. With `tapped`, each reaches the others through a `Tap`. `own` has options by name."""

    def __init__(self, folder, names, *options, tapped=False, scheme="http", environment=None, own=None):
        self._folder, self._options, self._own = Path(folder), options, own or {}
        self._scheme, self._environment = scheme, environment
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.taps = {name: Tap(port) for name, port in self.ports.items() if tapped}
        self.nodes = {}

    def __getitem__(self, name):
        return self.nodes[name]

    def start(self, *names):
        for name in names:
            ports = [(self.taps[each].port if self.taps else port) for each, port in self.ports.items() if each != name]
            peers = [word for port in ports for word in ("--peer", f"{self._scheme}://127.0.0.1:{port}")]
            options = ["--name", name, "--port", self.ports[name], *peers, *self._options, *self._own.get(name, ())]
            if name in self.nodes:
                self.nodes[name].close()
            self.nodes[name] = NodeProcess(self._folder / name, *options, environment=self._environment)
        for name in names:
            self.nodes[name].ready()
        return self

    def view(self, name, other):
        """What one node's status says of another."""
        return next((peer for peer in self[name].status()["peers"] if peer["name"] == other), {})

    def meet(self, *names):
        for name in names:
            wait_for(
                lambda name=name: all(self.view(name, each).get("served_by") == each for each in names if each != name)
            )
        return self

    def close(self):
        for each in (*self.nodes.values(), *self.taps.values()):
            each.close()
