"""Who may ask: bearer tokens, and no requests from other sites' pages."""

import hmac
import ipaddress
import os
import re
from dataclasses import dataclass, field
from typing import Self

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metercast.errors import InputError

READ_TOKEN, WRITE_TOKEN, PEER_TOKEN = (f"METERCAST_{role}_TOKEN" for role in ("READ", "WRITE", "PEER"))
PEER_ROUTES = "/v1/peers"
_OPEN = re.compile(r"/|/docs|/openapi\.json|/healthz|/static/[\w.]+")  # these hold no data
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "connect-src 'self'; img-src data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def token_from(variable: str) -> str | None:
    token = os.environ.get(variable, "").strip()
    if token and not re.fullmatch("[!-~]+", token):
        raise InputError(f"{variable} has spaces or characters beyond ASCII; make one with `openssl rand -hex 24`")
    return token or None


@dataclass(frozen=True)
class Tokens:
    read: str | None = field(default=None, repr=False)
    write: str | None = field(default=None, repr=False)
    peer: str | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        return cls(token_from(READ_TOKEN), token_from(WRITE_TOKEN), token_from(PEER_TOKEN))

    def __bool__(self) -> bool:
        return bool(self.read or self.write)

    def refusal(self, authorization: str, writing: bool) -> tuple[int, str] | None:
        """A write token that is the only one also reads. A read token never writes."""
        wanted = self.write if writing else self.read or self.write
        if wanted is None:
            return 403, f"this node takes no writes over HTTP; start it with {WRITE_TOKEN} set"
        return _unless_bearing(authorization, wanted, "write" if writing else "read")

    def peer_refusal(self, authorization: str) -> tuple[int, str] | None:
        """No other token opens the peers' routes, and the peer token opens no others."""
        if self.peer is not None:
            return _unless_bearing(authorization, self.peer, "peer")
        return (403, f"this node takes no peers; start it with {PEER_TOKEN} set") if self else None


def _unless_bearing(authorization: str, token: str, kind: str) -> tuple[int, str] | None:
    scheme, _, given = authorization.partition(" ")
    if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode()):
        return None
    return 401, f"send the {kind} token as 'Authorization: Bearer TOKEN'"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Stands before every route, so a new one is closed until it is listed as open."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        app = self._app
        if refusal := self._refusal(scope):
            status, detail = refusal
            app = JSONResponse({"detail": detail}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        await app(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host, writing = headers.get("host", ""), scope["method"] not in ("GET", "HEAD")
        # A page can point its own name at 127.0.0.1. It cannot know a token, so with one any name will do.
        if not self._tokens and not is_loopback(re.sub(r":\d*$", "", host)):
            return 403, "a node without tokens answers only to localhost; use that name, or set tokens"
        if not writing and _OPEN.fullmatch(scope["path"]):
            return None
        if _from_another_site(headers, host):
            return 403, "pages of other origins may not use this node"
        if scope["path"].startswith(PEER_ROUTES):
            return self._tokens.peer_refusal(headers.get("authorization", ""))
        return self._tokens.refusal(headers.get("authorization", ""), writing) if self._tokens else None


def _from_another_site(headers: Headers, host: str) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return headers.get("origin", f"//{host}").partition("//")[2].lower() != host.lower()
