"""These faults make requests fail, wait or lose their reply, but only for the user's clients."""

import os
import re
from collections.abc import Awaitable, Iterator
from functools import partial
from inspect import iscoroutine
from typing import Any
from weakref import WeakSet

from msgspec import Struct, structs

from floodmark.broker.broker import Broker
from floodmark.broker.request import HANDLERS, RequestContext, Serve, StaleMetadata
from floodmark.broker.response import CloseConnection, DelayedResponse, EncodedResponse
from floodmark.local.messages import HARNESS_CLIENT_ID, RequestFault
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import FETCH, METADATA, FetchResponse, MetadataResponse
from floodmark.protocol.refusal import refusal
from floodmark.protocol.wire import decode_response

_EXEMPT_CLIENTS = re.compile(rf"broker-[0-9]+-\w+|{HARNESS_CLIENT_ID}")
_LOST = CloseConnection("a fault dropped a reply")
# These requests will lose their response, even if `StaleMetadata` makes their handler run again.
_TO_LOSE: WeakSet[RequestContext] = WeakSet()


class Interceptor:
    def __init__(self) -> None:
        self._handlers = dict(HANDLERS)

    def apply(self, faults: tuple[RequestFault, ...]) -> None:
        for key, handler in self._handlers.items():
            own = [fault for fault in faults if fault.api_key == key]
            serve = partial(_intercept, handler.serve, own)
            HANDLERS[key] = handler._replace(serve=serve) if own else handler


def _intercept(
    serve: Serve[Any, Any],
    faults: list[RequestFault],
    broker: Broker,
    context: RequestContext,
    request: Any,
) -> Any:
    if context in _TO_LOSE:
        return _lose_response(serve(broker, context, request))
    if context.refreshed or _EXEMPT_CLIENTS.fullmatch(context.client_id):
        return serve(broker, context, request)
    if context.api is FETCH:  # End any fetch session, since its requests leave out the topics.
        if request.session_epoch > 0:
            return FetchResponse(error_code=ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        request.session_epoch = -1
    matching = (each for each in faults if _concerns(broker, request, each.topic))
    fault = next(filter(_count_use, matching), None)
    if fault is None:
        return serve(broker, context, request)
    if fault.effect == "delay":
        raise StaleMetadata(after=partial(broker.clock.sleep, fault.value))
    if fault.effect == "drop":
        _TO_LOSE.add(context)
        return _lose_response(serve(broker, context, request))
    if context.api is METADATA:  # Clients discard a reply that lists no brokers.
        return _fail_topics(serve(broker, context, request), context.version, fault)
    if getattr(request, "acks", None) == 0:
        return CloseConnection("a fault failed a write with acks=0")
    response = refusal(context.api.response, request, fault.value)
    return structs.replace(response, error_code=0) if context.api is FETCH else response


def _concerns(broker: Broker, request: Struct, name: str | None) -> bool:
    topic = broker.image.topics_by_name.get(name or "")
    return name is None or any(each in (name, topic and topic.id) for each in _topics_in(request))


def _topics_in(message: Struct) -> Iterator[object]:
    for name, value in structs.asdict(message).items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Struct):
                yield from _topics_in(each)
            elif each and (name in ("name", "resource_name") or "topic" in name):
                yield each


def _count_use(fault: RequestFault) -> bool:
    """True if the fault has a use left. All brokers count its uses as the bytes of one file."""
    with open(fault.tally, "ab", buffering=0) as tally:
        if os.fstat(tally.fileno()).st_size >= fault.times:
            return False
        tally.write(b".")
        return tally.tell() <= fault.times


def _lose_response(reply: Any) -> Any:
    """Responses leave in order, so the only way to lose one is to lose the connection."""
    if isinstance(reply, DelayedResponse):
        return structs.replace(reply, start=lambda complete: reply.start(lambda _: complete(_LOST)))
    return _lose_later(reply) if iscoroutine(reply) else _LOST


async def _lose_later(work: Awaitable[Any]) -> Any:
    return _lose_response(await work)


async def _fail_topics(work: Any, version: int, fault: RequestFault) -> MetadataResponse:
    response: MetadataResponse | EncodedResponse = await work
    if isinstance(response, EncodedResponse):
        _, response = decode_response(METADATA, version, memoryview(b"".join(response.chunks))[4:])
    for topic in response.topics:
        if fault.topic in (None, topic.name):
            topic.error_code, topic.partitions = fault.value, []
    return response
