"""Broker URLs. Their credentials are kept apart from anything that may be shown."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import unquote

from metercast.errors import InputError

# Not urllib's parser: Kafka lists several hosts, and an MQTT topic may hold '#'.
_URL = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:(?P<user>[^:@/?]*)(?::(?P<password>[^/?]*))?@)?"
    r"(?P<hosts>[\w.,:\[\]-]+)(?:/(?P<topic>[^?@]*))?(?:\?(?P<query>[^@]*))?"
)
_PORTS = {"mqtt": 1883, "mqtts": 8883, "kafka": 9092, "kafkas": 9093}
_FILES = ("ca", "cert", "key")


@dataclass(frozen=True)
class Address:
    kind: str  # mqtt or kafka
    tls: bool
    hosts: list[tuple[str, int]]
    topic: str | None
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)
    options: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        return ",".join(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.hosts)

    def scrub(self, text: object) -> str:
        """A library's message without the credentials that it may quote."""
        hidden = [value for name, value in self.options.items() if re.search("password|secret|pem|username", name)]
        for secret in filter(None, (self.password, self.user, *hidden)):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", str(text))
        return str(text)


def parse_address(url: str, kind: str, options: Collection[str]) -> Address:
    """Read `kind[s]://user:password@host:port/topic?option=value`. No error quotes the URL.

    >>> address = parse_address("mqtts://edge:p%40ss@broker/site/7", "mqtt", ())
    >>> str(address), address.topic, address.password
    ('broker:8883', 'site/7', 'p@ss')
    """
    form = f"write {kind}://HOST:PORT/TOPIC, or {kind}s:// for TLS, and percent-encode any user and password"
    found = _URL.fullmatch(url.strip())
    if not found or (scheme := found["scheme"] or kind) not in (kind, f"{kind}s"):
        raise InputError(f"the {kind} URL cannot be read; {form}")
    hosts = []
    for each in found["hosts"].split(","):
        place = re.fullmatch(r"(?:\[([\w:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", each)
        if not place or not 0 < (port := int(place[3] or _PORTS[scheme])) < 2**16:
            raise InputError(f"the {kind} URL has no usable host and port; {form}")
        hosts.append((place[1] or place[2], port))
    pairs = (pair.partition("=") for pair in (found["query"] or "").split("&") if pair)
    given = {unquote(name): unquote(value) for name, _, value in pairs}
    _check_options(given, kind, [*options, *_FILES], tls=scheme != kind)
    user, password = (
        unquote(found[part] or "") or os.environ.get(f"METERCAST_{kind}_{part}".upper())
        for part in ("user", "password")
    )
    return Address(
        kind, scheme != kind, hosts, unquote(found["topic"] or "").rstrip("/") or None, user, password, given
    )


def _check_options(given: dict[str, str], kind: str, known: list[str], tls: bool) -> None:
    for name, value in given.items():
        # Kafka's own properties have dots.
        if name not in known and not (kind == "kafka" and "." in name):
            raise InputError(f"the {kind} URL has an unknown option; it takes {', '.join(known)}")
        if name in _FILES and not tls:
            raise InputError(f"{name}= is for TLS; begin the URL with {kind}s://")
        if name in _FILES and not os.access(value, os.R_OK):
            raise InputError(f"the {kind} {name} file {value} cannot be read; check the path")
