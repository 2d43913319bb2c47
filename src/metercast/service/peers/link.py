"""Calls to one peer. Its heartbeats and its deliveries each have a thread, so a slow peer holds up only itself."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import httpx
import numpy as np
import polars as pl

from metercast.errors import MetercastError
from metercast.resilience import wire
from metercast.service.guard import PEER_ROUTES
from metercast.service.peers import tombstones
from metercast.service.peers.directory import Directory
from metercast.service.peers.messages import Heartbeat, pack_readings, parse
from metercast.service.peers.peer import Peer
from metercast.service.peers.router import Router
from metercast.service.peers.settings import PeerSettings

NAME_HEADER = "Metercast-Node"
BEAT_SECONDS = 0.5
PATIENCE = 1.0  # seconds without an answer, after which a peer counts as away
_log = logging.getLogger("metercast")
_WORK_SECONDS = 30
_METERS_AT_ONCE, _ROWS_AT_ONCE = 10_000, 50_000
_REFUSALS = {
    401: "it refuses this node's peer token",
    403: "it takes no peers from here; set the same peer token on both",
    404: "it runs without --peer, or is no metercast node",
}


class PeerError(MetercastError):
    """A peer did not answer, or refused."""


def client_options(name: str, settings: PeerSettings) -> dict[str, Any]:
    """Proxies in the environment are for the outside world, and must not see the token or the profiles."""
    token = {"Authorization": f"Bearer {settings.token}"} if settings.token else {}
    headers = {NAME_HEADER: name, "Accept-Encoding": "identity", **token}
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=8)
    return {"headers": headers, "verify": settings.trust(), "trust_env": False, "timeout": PATIENCE, "limits": limits}


class Link:
    def __init__(
        self,
        url: str,
        options: dict[str, Any],
        directory: Directory,
        router: Router,
        meet: Callable[[str, Heartbeat], Peer | None],
    ) -> None:
        self.url, self._directory, self._router, self._meet = url, directory, router, meet
        self.peer = next((peer for peer in directory.peers.values() if peer.url == url), None)
        self.fault: str | None = "it has not answered yet"
        self.is_self = self._was_up = False
        self.profile_bytes = 0
        self._client = httpx.Client(base_url=f"{url}{PEER_ROUTES}", **options)
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[work], name="peer", daemon=True)
            for work in (self._beat, self._carry)
        ]
        self._run, self._version, self._verdicts = "", 0, tombstones.Verdicts()  # what that run of the peer has had

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """What a slow peer has not taken by now is on disk, and goes after the next start."""
        self._stopping.set()
        if self.peer is not None:
            self.peer.called.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join(2 * PATIENCE)
        self._client.close()

    @property
    def name(self) -> str:
        return self.peer.name if self.peer else self.url

    def serves(self) -> tuple[str, int]:
        """The strategy and checksum of the weights with which the peer would stand in for this node."""
        return self._heartbeat().serves.get(self._directory.name, ("", 0))

    def send(self, path: str, message: bytes, seconds: float = _WORK_SECONDS) -> bytes:
        try:
            with self._client.stream(
                "POST", path, content=message, timeout=httpx.Timeout(seconds, connect=PATIENCE)
            ) as reply:
                body = bytearray()
                for chunk in reply.iter_raw():
                    body += chunk
                    if len(body) > wire.LARGEST:
                        raise PeerError("its answer is too large")
        except httpx.HTTPError as error:
            raise PeerError(str(error) or "it does not answer in time") from None
        if not reply.is_success:
            detail = body[:300].decode(errors="replace")
            raise PeerError(_REFUSALS.get(reply.status_code, f"it answers {reply.status_code} {detail}"))
        return bytes(body)

    def lose(self, cause: object) -> None:
        """Count the peer as away from now on. Any thread may."""
        peer, known, self.fault = self.peer, self.fault == str(cause), str(cause)
        if not known or (peer is not None and peer.up):
            _log.warning("Node %s is away: %s", self.name, self.fault)
        if peer is not None and peer.up:
            peer.up = self._router.settled = False
            peer.called.set()

    def _heartbeat(self) -> Heartbeat:
        return parse(Heartbeat, self.send("heartbeat", b"", PATIENCE))

    def _repeat(self, work: Callable[[], None]) -> None:
        while not (self._stopping.is_set() or self.is_self):
            try:
                work()
            except Exception:
                if not self._stopping.wait(BEAT_SECONDS):
                    _log.exception("A call to a peer failed.")

    def _beat(self) -> None:
        try:
            peer = self._meet(self.url, self._heartbeat())
            if self.peer not in (None, peer):
                self.lose("another node answers at its address")
            self.peer, self.is_self = peer, peer is None
            if peer is not None and not peer.up:
                _log.info("Node %s answers at %s.", peer.name, self.url)
                peer.behind, peer.up, self.fault = True, True, None
                peer.called.set()
        except (MetercastError, OSError) as error:
            self.lose(error)
        self._stopping.wait(BEAT_SECONDS)

    def _carry(self) -> None:
        if (peer := self.peer) is None:
            self._stopping.wait(BEAT_SECONDS / 5)
            return
        peer.called.wait(BEAT_SECONDS)
        peer.called.clear()
        waiters, was_up, self._was_up, failed = peer.take_waiters(), self._was_up, peer.up, False
        try:
            if self._was_up:
                self._deliver(peer)
                self.fault = None if peer.up else self.fault
            elif was_up:
                self._reroute(peer)
        except (MetercastError, OSError) as error:
            _log.warning("A delivery to node %s failed and will be tried again: %s", peer.name, str(error))
            self.fault, failed = str(error), True
        finally:
            for waiter in waiters:
                waiter.set_result(None)
        self._stopping.wait(BEAT_SECONDS * failed)

    def _deliver(self, peer: Peer) -> None:
        assert peer.heartbeat is not None
        if self._run != peer.heartbeat.run:
            self._run, self._version, self._verdicts = peer.heartbeat.run, 0, {}
        if (verdicts := self._router.tombstones.verdicts) != self._verdicts:
            self.send("tombstones", wire.pack({}, tombstones.to_arrays(verdicts)))
            self._verdicts = verdicts
        self._send_entries(peer.heartbeat.stand_in)
        for _ in range(len(peer.copies)):
            self._send_readings(*peer.copies.popleft())
        for _ in range(2):  # and no more, so that a busy stream cannot keep anyone waiting
            with peer.lock:
                number, readings = peer.spool.oldest() if peer.spool.rows else (0, None)
            if readings is not None:
                self._send_readings(peer.name, readings)
                with peer.lock:
                    peer.spool.drop(number)
        peer.settle()
        if peer.spool.rows:
            peer.called.set()

    def _reroute(self, peer: Peer) -> None:
        """What was on its way when the peer went is copied like all that comes after."""
        peer.copies.clear()
        with peer.lock:
            for readings in peer.spool:
                self._router.copy(peer, readings)

    def _send_entries(self, with_profiles: bool) -> None:
        directory, own = self._directory, self._directory.own
        if (version := own.version) == self._version:
            return
        changed = np.flatnonzero(own.versions > self._version)
        for first in range(0, len(changed), _METERS_AT_ONCE):
            with directory.lock:
                rows = changed[first : first + _METERS_AT_ONCE]
                entries = directory.own_entries(rows[own.versions[rows] > 0])
            if not with_profiles:
                entries.profiles[:] = 0
            message = wire.pack(*entries.parts())
            self.send("meters", message)
            self.profile_bytes += len(message)
        self._version = version

    def _send_readings(self, owner: str, readings: pl.DataFrame) -> None:
        for part in readings.iter_slices(_ROWS_AT_ONCE):
            self.send("readings", pack_readings(owner, part))
