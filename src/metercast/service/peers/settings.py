"""What a node is told about its peers."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from metercast.errors import InputError
from metercast.service.guard import PEER_TOKEN, is_loopback

MOST_PEERS = 16


@dataclass(frozen=True)
class PeerSettings:
    urls: tuple[str, ...]
    token: str | None = field(default=None, repr=False)
    ca: Path | None = None
    profiles: bool = True
    stand_in: bool = True
    strategies: tuple[str, ...] = ()
    budget: int = 0  # bytes a day for keeping each peer fit to stand in

    def __post_init__(self) -> None:
        if len(self.urls) > MOST_PEERS:
            raise InputError(f"{len(self.urls)} peers are too many; give up to {MOST_PEERS}")
        if self.token is None and not all(is_loopback(httpx.URL(url).host) for url in self.urls):
            raise InputError(f"peers on other machines must share a token; set {PEER_TOKEN} on every node")
        if self.ca is not None:
            self.trust()

    def trust(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca)
        except OSError:
            raise InputError(f"--peer-ca {self.ca} cannot be loaded; give a PEM file of certificates") from None


def peer_url(text: str) -> str:
    """The URL in one form. No error quotes it, in case it holds a password.

    >>> peer_url("localhost:8001/")
    'http://localhost:8001'
    """
    try:
        url = httpx.URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if url.scheme in ("http", "https") and url.host and (url.port or 1) < 2**16 and not (url.userinfo or url.query):
            return str(url).rstrip("/")
    except httpx.InvalidURL:
        pass
    raise InputError(
        f"a --peer URL cannot be used; write http://HOST:PORT or https://..., with the token in {PEER_TOKEN}"
    )
