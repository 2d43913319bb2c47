"""A node among its peers. There is no leader and no membership protocol: only the configured list, and heartbeats."""

import logging
import secrets
import shutil
import threading
from typing import Any

import numpy as np
import polars as pl

from metercast.errors import InputError
from metercast.resilience import Edge, StandInGraph
from metercast.resilience.graph import PLAIN
from metercast.service.limits import UnavailableError
from metercast.service.node import Delivery, Node
from metercast.service.peers.chores import Chores
from metercast.service.peers.directory import Directory
from metercast.service.peers.link import Link, client_options
from metercast.service.peers.messages import Entries, Heartbeat, check_slot
from metercast.service.peers.models import Enhancer
from metercast.service.peers.peer import Peer
from metercast.service.peers.router import PEER, Router
from metercast.service.peers.settings import PeerSettings
from metercast.service.peers.shelf import Shelf
from metercast.service.peers.upkeep import Upkeep
from metercast.service.rows import Rows

_FOLDER = "peers"
_MOST_METERS = 2_000_000
_log = logging.getLogger("metercast")


def join(node: Node, settings: PeerSettings) -> "Cluster | None":
    """A node that has had peers may still hold readings for them, even if it lists none now."""
    return Cluster(node, settings) if settings.urls or (node.settings.folder / _FOLDER).exists() else None


class Cluster:
    def __init__(self, node: Node, settings: PeerSettings) -> None:
        self.node, self.settings, self.name = node, settings, node.settings.name
        self._folder, self._run = node.settings.folder / _FOLDER, secrets.token_hex(8)
        self._folder.mkdir(0o700, exist_ok=True)
        self._meeting = threading.Lock()
        self.directory = directory = Directory(
            self.name, node.forecaster, settings.profiles, Shelf(self._folder / "own")
        )
        self.router = Router(node, directory, self._folder)
        self.enhancer = Enhancer(node.forecaster, Shelf(self._folder / "enhanced"))
        self.upkeep = Upkeep(self.name, settings, self.enhancer, Shelf(self._folder / "upkeep"))
        known = [Peer(path.name.removeprefix("node-"), path) for path in sorted(self._folder.glob("node-*"))]
        directory.peers = {peer.name: peer for peer in known if peer.url in settings.urls}
        node.run(self.router.resume).result()
        node.divert = self.router.divert
        node.listeners.append(self.router.made)
        for peer in known:
            if peer.name not in directory.peers:
                self._adopt(peer)
        self.client_options = client_options(self.name, settings)
        self.links = [Link(url, self.client_options, directory, self.router, self.meet) for url in settings.urls]
        self._chores = Chores(node, directory, self.router, self.upkeep, self.links)
        node.peers = self.status

    def start(self) -> None:
        for link in self.links:
            link.start()
        self._chores.start()

    def stop(self) -> None:
        for link in self.links:
            link.stop()
        self._chores.stop()
        self.directory.save()
        self.node.run(self._close).result()

    def heartbeat(self) -> Heartbeat:
        engine, peers = self.node.forecaster.engine, self.directory.peers
        return Heartbeat(
            name=self.name,
            run=self._run,
            model=self.node.forecaster.settings.model,
            watermark=engine.watermark if engine else None,
            stand_in=self.settings.stand_in,
            stand_ins=self.upkeep.fitness,
            serves={name: self.enhancer.serves(name) for name in peers},
            waiting=any(peer.stranded and peer.spool.rows for peer in peers.values()),
        )

    def sender(self, name: str) -> Peer:
        if name not in self.directory.peers:
            raise UnavailableError("this node has not met the sender; give each node the other's URL with --peer")
        return self.directory.peers[name]

    def absorb(self, peer: Peer, entries: Entries) -> None:
        kept = ~self.node.forecaster.deleted(entries.meters).to_numpy()
        if len(peer.share.roster) > _MOST_METERS:
            raise InputError(f"a peer may have up to {_MOST_METERS:,} meters; spread them over more nodes")
        meters, ranks, profiles = entries.meters.filter(kept), entries.ranks[kept], entries.profiles[kept]
        self.directory.absorb(peer, entries._replace(meters=meters, ranks=ranks, profiles=profiles))

    def receive(self, owner: str, readings: pl.DataFrame) -> None:
        """Return once readings from a peer are on disk: this node's own, or a copy of those for an absent one."""
        if owner == self.name:
            self.node.deliver(Delivery(PEER, Rows(readings.with_row_index("row")))).result()
        elif (peer := self.directory.peers.get(owner)) is not None:
            with peer.lock:
                if len(readings := self.node.forecaster.without_deleted(readings)):
                    peer.hold(readings)
            peer.called.set()

    def answerers(self, owner: Peer) -> list[Link | None]:
        """Whom to ask about a peer's meter, best first. None is this node."""
        links = {link.name: link for link in self.links if link.peer and link.peer.up}
        willing = [name for name, peer in self.directory.peers.items() if peer is not owner and peer.stands_in]
        measured = owner.heartbeat.stand_ins if owner.heartbeat else {}
        graph = StandInGraph(Edge(owner.name, name, PLAIN, 1 + each.excess, 1, 0) for name, each in measured.items())
        ranking = graph.ranking(owner.name, [*(links.keys() & willing), *[self.name] * self.settings.stand_in])
        order = [links.get(name) for name in ranking]
        if owner.name in links:
            order.insert(len(order) if owner.stranded else 0, links[owner.name])
        return order

    def status(self) -> list[dict[str, Any]]:
        return [self._describe(link) for link in self.links if not link.is_self]

    def _describe(self, link: Link) -> dict[str, Any]:
        peer = link.peer
        fitness, budget = self.upkeep.fitness.get(link.name), self.upkeep.budgets.get(link.name)
        answerers = [each.name if each else self.name for each in self.answerers(peer)] if peer else []
        return {
            "name": peer and peer.name,
            "url": link.url,
            "up": bool(peer and peer.up),
            "fault": link.fault,
            "meters": len(peer.share.claimed()) if peer else 0,
            "profiles": int(np.count_nonzero(peer.share.profiles["age"])) if peer else 0,
            "served_by": next(iter(answerers), None),
            "readings_held": peer.spool.rows if peer else 0,
            "as_stand_in": fitness and {"strategy": fitness.strategy, "excess_rmse": fitness.excess},
            "summary_bytes": sum(size for _, size in budget.spent.copy()) if budget else 0,
            "profile_bytes": link.profile_bytes,
        }

    def meet(self, url: str, heartbeat: Heartbeat) -> Peer | None:
        """The peer that answered at `url`, or None if that is this node, so that all nodes can share one list."""
        if heartbeat.run == self._run:
            return None
        directory, name = self.directory, heartbeat.name
        with self._meeting:
            peer = directory.peers.get(name)
            if name == self.name or (peer is not None and peer.up and peer.url != url):
                raise InputError(f"it is also named {name}; give each node its own --name, and list it once")
            peer = peer or Peer(name, self._folder / f"node-{name}")
            moved, before, peer.url, peer.heartbeat = peer.url != url, peer.heartbeat, url, heartbeat
            if moved:
                self.directory.save_peer(peer)
            directory.peers = directory.peers | {name: peer}
        if peer.share.terms is not None:
            check_slot(heartbeat.watermark, peer.share.terms.grid)
            peer.share.unsaved |= before is None or before.stand_ins != heartbeat.stand_ins
            peer.share.watermark = heartbeat.watermark
        return peer

    def _adopt(self, peer: Peer) -> None:
        """Keep the readings that were held for a node that is no longer listed."""
        _log.warning(
            "Node %s is no longer a peer, so the %d readings held for it stay here.", peer.name, peer.spool.rows
        )
        for readings in peer.spool:
            self.receive(self.name, readings)
        peer.spool.close()
        shutil.rmtree(peer.folder)

    def _close(self) -> None:
        self.router.ledger.close()
        for peer in self.directory.peers.values():
            with peer.lock:
                peer.spool.close()
