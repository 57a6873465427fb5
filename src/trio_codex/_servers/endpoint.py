"""A Responses API endpoint on loopback, for the probe and the scripted model."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import h11
import msgspec
import trio

from .._nursery import open_hidden_nursery
from .model_request import ModelRequest


class Exchange:
    """The client's connection, seen from the handler of one request."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)
        self._unsent: list[bytes] = []

    def begin(self, status: int = 200, content_type: str = "text/event-stream") -> None:
        self._queue(h11.Response(status_code=status, headers=[("content-type", content_type)]))

    def write(self, data: bytes) -> None:
        """Add to the body. It goes out at the next `flush`, or when the handler returns."""
        self._queue(h11.Data(data))

    async def flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        await self._stream.send_all(data)

    async def wait_for_hangup(self) -> None:
        while await self._stream.receive_some():
            pass

    async def serve(self, handler: "Handler") -> None:
        while request := await self._receive():
            await handler(request, self)
            if self._http.our_state is not h11.SEND_BODY:
                return
            self._queue(h11.EndOfMessage())
            await self.flush()
            self._http.start_next_cycle()

    async def _receive(self) -> ModelRequest | None:
        headers: dict[str, str] = {}
        body = bytearray()
        while True:
            event = self._http.next_event()
            if event is h11.NEED_DATA:
                self._http.receive_data(bytes(await self._stream.receive_some()))
            elif isinstance(event, h11.Request):
                if event.method != b"POST":
                    self.begin(404)
                    await self.flush()
                    return None
                headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
            elif isinstance(event, h11.Data):
                body += event.data
            elif isinstance(event, h11.EndOfMessage):
                return ModelRequest(headers, bytes(body))
            else:
                return None

    def _queue(self, event: h11.Event) -> None:
        self._unsent.append(self._http.send(event) or b"")


Handler = Callable[[ModelRequest, Exchange], Awaitable[None]]


def server_sent_event(event: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(event)


class Endpoint:
    """A port on loopback. Clients that connect before `serve` wait in its backlog."""

    def __init__(self, listener: trio.SocketListener, tls: ssl.SSLContext | None) -> None:
        port = listener.socket.getsockname()[1]
        self.base_url = f"{'https' if tls else 'http'}://127.0.0.1:{port}/v1"
        self._listener = listener
        self._tls = tls

    @asynccontextmanager
    async def serve(self, handler: Handler) -> AsyncIterator[None]:
        """Serve until the block is left, and then close the port."""

        async def serve_one(stream: trio.abc.Stream) -> None:
            with suppress(trio.BrokenResourceError, h11.ProtocolError):
                tls = self._tls
                secured = trio.SSLStream(stream, tls, server_side=True) if tls else stream
                await Exchange(secured).serve(handler)

        async with open_hidden_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, serve_one, [self._listener])
            yield


@asynccontextmanager
async def open_endpoint(tls: ssl.SSLContext | None = None) -> AsyncIterator[Endpoint]:
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    with listener.socket:
        yield Endpoint(listener, tls)
