"""What one end of a connection shows, and whom it trusts. No message or `repr` has a secret."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from floodmark.config.jaas import parse_jaas_value
from floodmark.config.security_settings import MECHANISMS, PROTOCOLS
from floodmark.config.setting import SettingError, quoted, split_list

_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
_INLINE_PEM_KEYS = (
    *("ssl.truststore.certificates", "ssl.keystore.key", "ssl.keystore.certificate.chain"),
    *("ssl.ca.pem", "ssl.key.pem", "ssl.certificate.pem"),
)
_VERIFY = {"none": ssl.CERT_NONE, "requested": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}


@dataclass(frozen=True)
class Tls:
    certificate: str = ""
    key: str = ""  # Unless it is in the certificate's file.
    password: str = field(default="", repr=False)
    authorities: str = ""
    checks_host: bool = True
    client_auth: str = "none"
    versions: tuple[str, ...] = tuple(_VERSIONS)

    @classmethod
    def parse(cls, values: Mapping[str, str]) -> Self:
        """From the keys of Kafka's Java code, or those of librdkafka."""
        for key in ("ssl.keystore.type", "ssl.truststore.type"):
            if values.get(key, "PEM").upper() != "PEM":
                raise SettingError(
                    f"{key} is {quoted(values[key])}, but Floodmark reads only PEM files. Convert "
                    "the store with `openssl pkcs12`, and set the type to PEM."
                )
        if inline := next(filter(values.get, _INLINE_PEM_KEYS), None):
            # Skipping it would put this machine's authorities in the place of the given ones.
            raise SettingError(
                f"{inline} is set, but Floodmark reads keys and certificates only from files. "
                "Save it as a PEM file, and name that in ssl.truststore.location or "
                "ssl.keystore.location."
            )
        wanted = split_list(values.get("ssl.enabled.protocols", ",".join(_VERSIONS)))
        if not (versions := tuple(each for each in _VERSIONS if each in wanted)):
            raise SettingError("ssl.enabled.protocols must have TLSv1.2 or TLSv1.3. Add one.")
        identifies = values.get("ssl.endpoint.identification.algorithm", "https")
        return cls(
            values.get("ssl.keystore.location") or values.get("ssl.certificate.location", ""),
            values.get("ssl.key.location", ""),
            values.get("ssl.key.password", ""),
            values.get("ssl.truststore.location") or values.get("ssl.ca.location", ""),
            identifies.lower() not in ("", "none"),
            values.get("ssl.client.auth", "none"),
            versions,
        )

    @cached_property
    def as_client(self) -> ssl.SSLContext:
        context = self._context(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.checks_host
        if not self.authorities:
            context.load_default_certs()
        return context

    @cached_property
    def as_server(self) -> ssl.SSLContext:
        context = self._context(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = _VERIFY[self.client_auth]
        context.options |= ssl.OP_NO_RENEGOTIATION
        return context

    def _context(self, side: "ssl._SSLMethod") -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.minimum_version = _VERSIONS[self.versions[0]]
        context.maximum_version = _VERSIONS[self.versions[-1]]
        try:
            if self.authorities:
                context.load_verify_locations(self.authorities)
        except OSError as error:
            raise _unusable(self.authorities, error, "certificates") from None
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key or None, self.password)
        except OSError as error:
            wanted = "a certificate and its key, and check the key's password"
            raise _unusable(self.certificate, error, wanted) from None
        return context


def _unusable(path: str, error: OSError, wanted: str) -> SettingError:
    cause = "it cannot be decoded" if isinstance(error, ssl.SSLError) else error.strerror
    return SettingError(f"Cannot use {path}: {cause}. Name a PEM file with {wanted}.")


@dataclass(frozen=True)
class Login:
    mechanism: str
    user: str
    password: str = field(repr=False)


def check_mechanism(key: str, name: str) -> str:
    if name.upper() not in MECHANISMS:
        raise SettingError(f"{key} has {quoted(name)}. Use {' or '.join(MECHANISMS)}.")
    return name.upper()


@dataclass(frozen=True)
class Credentials:
    """A client's."""

    tls: Tls | None = None
    login: Login | None = None

    KEYS = (
        *("security.protocol", "sasl.mechanism", "sasl.mechanisms", "sasl.jaas.config"),
        *("sasl.username", "sasl.password", "ssl.keystore.type", "ssl.truststore.type"),
        *("ssl.keystore.location", "ssl.truststore.location", "ssl.certificate.location"),
        *("ssl.key.location", "ssl.key.password", "ssl.ca.location", "ssl.enabled.protocols"),
        "ssl.endpoint.identification.algorithm",
    )

    @classmethod
    def parse(cls, values: Mapping[str, str]) -> Self:
        protocol = values.get("security.protocol", "PLAINTEXT").upper()
        if protocol not in PROTOCOLS:
            raise SettingError(f"security.protocol must be one of {', '.join(PROTOCOLS)}.")
        tls = Tls.parse(values) if protocol.endswith("SSL") else None
        if not protocol.startswith("SASL"):
            return cls(tls)
        mechanism = values.get("sasl.mechanism") or values.get("sasl.mechanisms", "")
        options = parse_jaas_value("sasl.jaas.config", values.get("sasl.jaas.config", ""))
        user, password = (
            values.get(f"sasl.{name}") or options.get(name) for name in ("username", "password")
        )
        if not (user and password):
            raise SettingError(
                f"{protocol} takes a login. Set sasl.username and sasl.password, or "
                "sasl.jaas.config."
            )
        return cls(tls, Login(check_mechanism("sasl.mechanism", mechanism), user, password))

    def for_librdkafka(self) -> dict[str, str]:
        tls, login = self.tls, self.login
        found = {"security.protocol": PROTOCOLS[bool(tls) + 2 * bool(login)]}
        if tls:
            found |= {
                "ssl.ca.location": tls.authorities,
                "ssl.certificate.location": tls.certificate,
                "ssl.key.location": tls.key or tls.certificate,
                "ssl.key.password": tls.password,
                "ssl.endpoint.identification.algorithm": "https" if tls.checks_host else "none",
            }
        if login:
            found |= {
                "sasl.mechanism": login.mechanism,
                "sasl.username": login.user,
                "sasl.password": login.password,
            }
        return {key: value for key, value in found.items() if value}


NO_CREDENTIALS = Credentials()
