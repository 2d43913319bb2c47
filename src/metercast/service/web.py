"""What the HTTP routes share: bounded bodies, bounded work on the whole fleet, and errors as status codes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from metercast.errors import InputError, UnknownMeterError
from metercast.evaluation.text import to_json
from metercast.service import limits
from metercast.service.bodies import UnknownFormatError
from metercast.service.limits import BusyError, TooLargeError, UnavailableError

_Result = TypeVar("_Result")
_STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    UnknownMeterError: 404,
    TimeoutError: 408,
    TooLargeError: 413,
    UnknownFormatError: 415,
    InputError: 422,
    RequestValidationError: 422,
    BusyError: 429,
    UnavailableError: 503,
}


def json_response(value: object, status: int = 200) -> Response:
    return Response(value if isinstance(value, bytes) else to_json(value), status, media_type="application/json")


def answer_errors(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        detail = str(error) or "the body did not arrive in time"
        if isinstance(error, RequestValidationError):
            detail = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return json_error(status, detail)

    for kind in _STATUSES:
        app.add_exception_handler(kind, answer)


def json_error(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status, {"Retry-After": "1"} if status in (429, 503) else None)


class Uploads:
    """Counts the bodies held, from their first byte until their answer. Used on the event loop alone."""

    def __init__(self) -> None:
        self._bytes = self._requests = 0
        self._parsers = ThreadPoolExecutor(2, "parser")

    @contextlib.asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        chunks: list[bytes] = []
        size = 0
        self._requests += 1
        try:
            self._check(int(request.headers.get("content-length", 0)), held=self._bytes)
            async with asyncio.timeout(limits.BODY_SECONDS):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size, self._bytes = size + len(chunk), self._bytes + len(chunk)
                    self._check(size, held=self._bytes - size)
            body, chunks = b"".join(chunks), []
            yield body
        finally:
            self._requests, self._bytes = self._requests - 1, self._bytes - size

    async def parse(self, parser: Callable[[], _Result]) -> _Result:
        return await asyncio.wrap_future(self._parsers.submit(parser))

    def _check(self, size: int, held: int) -> None:
        if size > limits.BODY_BYTES:
            raise TooLargeError(f"the body is over {limits.BODY_BYTES // 2**20} MiB; send it in parts")
        if held + size > limits.BYTES_IN_FLIGHT or self._requests > limits.REQUESTS_IN_FLIGHT:
            raise BusyError("the node is busy and has stored none of this; send it again shortly")


class FleetWork:
    """Runs what grows with the fleet on one thread, off the event loop, for a few requests at a time."""

    def __init__(self) -> None:
        self._requests = 0
        self._thread = ThreadPoolExecutor(1, "fleet")

    async def run(self, work: Callable[[], _Result]) -> _Result:
        with self._turn():
            return await asyncio.wrap_future(self._thread.submit(work))

    def stream(self, parts: Iterator[bytes], media_type: str) -> Response:
        thread, turn = self._thread, self._turn

        async def each_part() -> AsyncIterator[bytes]:
            while (part := await asyncio.wrap_future(thread.submit(next, parts, None))) is not None:
                yield part

        class Stream(StreamingResponse):
            async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
                with turn():
                    await super().__call__(scope, receive, send)

        return Stream(each_part(), media_type=media_type)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if self._requests >= limits.FLEET_REQUESTS:
            raise BusyError("the node is busy with other requests for the whole fleet; ask again shortly")
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
