"""SaslHandshake and SaslAuthenticate. After a v0 handshake the tokens come bare instead."""

from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.protocol import generated as wire
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.security.login import SaslServer

Response = wire.SaslAuthenticateResponse


@handles(wire.SASL_HANDSHAKE, OPEN)
def sasl_handshake(
    call: RequestContext, request: wire.SaslHandshakeRequest
) -> wire.SaslHandshakeResponse | None:
    auth, broker = call.line.auth, call.broker
    offered = list(auth.guard.mechanisms)
    if auth.is_known:
        return wire.SaslHandshakeResponse(ErrorCode.ILLEGAL_SASL_STATE)
    if request.mechanism not in offered:
        call.reply(wire.SaslHandshakeResponse(ErrorCode.UNSUPPORTED_SASL_MECHANISM, offered))
        call.line.turn_away(f"it asks for {request.mechanism[:40]!r}; see sasl.enabled.mechanisms")
        return None
    host = broker.context.host
    auth.exchange = SaslServer(host, auth.guard, request.mechanism, broker.decoy_key)
    auth.sends_bare_tokens = call.version == 0
    return wire.SaslHandshakeResponse(0, offered)


@handles(wire.SASL_AUTHENTICATE, OPEN)
async def sasl_authenticate(call: RequestContext, request: wire.SaslAuthenticateRequest) -> None:
    auth, broker = call.line.auth, call.broker
    exchange, is_bare = auth.exchange, auth.sends_bare_tokens
    if exchange is None:
        call.reply(Response(ErrorCode.ILLEGAL_SASL_STATE, "No login is under way."))
        return
    await broker.refresh()  # A new password works at once, and an old one stops at once.
    try:
        token = await exchange.answer(request.auth_bytes, broker.image.access)
    except ApiError as error:
        await broker.clock.sleep(broker.config.security.failure_delay_ms)
        if not is_bare:
            call.reply(Response(error.code, error.message))
        # A name that nobody has may be a password that was typed in the wrong place.
        user = exchange.claimed_user
        is_real = user in broker.image.access.users or user in auth.guard.plain_passwords
        call.line.turn_away(f"a wrong password for {user!r}" if is_real else "an unknown user")
        return
    if exchange.is_done:
        auth.log_in(exchange.claimed_user)
    if is_bare:
        call.finish([len(token).to_bytes(4) + token])
    else:
        call.reply(Response(0, "", token))
