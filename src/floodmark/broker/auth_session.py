"""Who is at the other end of a connection, as far as it has proved."""

from typing import Any

from floodmark.config.security import ANONYMOUS, ListenerSecurity
from floodmark.config.subjects import user_of
from floodmark.host.interface import NEVER
from floodmark.protocol.generated import API_VERSIONS, SASL_AUTHENTICATE, SASL_HANDSHAKE
from floodmark.security.authorizer import Identity
from floodmark.security.login import SaslServer

MAX_BYTES_BEFORE_LOGIN = 16 * 1024


class AuthSession:
    def __init__(self, guard: ListenerSecurity, host: str, listener: str) -> None:
        self.guard = guard
        self.identity = Identity(ANONYMOUS, host, listener)
        self.is_known = not (guard.tls or guard.mechanisms)
        self.exchange: SaslServer | None = None
        self.next_complaint_ms = NEVER
        self.sends_bare_tokens = False  # After SaslHandshake v0, until the login ends.

    def log_in(self, user: str) -> None:
        self.identity = self.identity._replace(principal=f"User:{user}")
        self.is_known, self.exchange, self.sends_bare_tokens = True, None, False

    def objection(self, api_key: int, certificate: Any) -> str:
        """To a request from one that is not known yet. Empty if there is none."""
        if self.guard.mechanisms:
            greetings = API_VERSIONS.key, SASL_HANDSHAKE.key
            is_expected = api_key in ((SASL_AUTHENTICATE.key,) if self.exchange else greetings)
            return "" if is_expected else "it has not logged in; give the client SASL settings"
        user = user_of(certificate["subject"], self.guard.rules) if certificate else "ANONYMOUS"
        if user is None:
            return "none of ssl.principal.mapping.rules fits its certificate"
        self.log_in(user)
        return ""
