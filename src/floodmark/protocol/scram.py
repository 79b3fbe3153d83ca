"""SCRAM (RFC 5802), for both ends. As in Kafka, passwords are UTF-8 without SASLprep."""

import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable

import msgspec

DIGESTS = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
NUMBERS = {"SCRAM-SHA-256": 1, "SCRAM-SHA-512": 2}  # The APIs of KIP-554 use these numbers.
MIN_ITERATIONS, MAX_ITERATIONS = 4096, 16384
SALT_BYTES = 24

_NAME = rb"(?:[^=,\0]|=2C|=3D)+"
_CLIENT_FIRST = re.compile(rb"([ny],(?:a=(%b))?,)(n=(%b),r=([^,]+)(?:,.*)?)" % (_NAME, _NAME))
_SERVER_FIRST = re.compile(rb"r=([^,]+),s=([^,]+),i=([0-9]{1,6})(?:,.*)?")
_CLIENT_FINAL = re.compile(rb"(c=([^,]*),r=([^,]+)(?:,[^p][^,]*)*),p=([^,]+)")


class ScramError(Exception):
    """The other end has not proved that it knows the password."""


class Verifier(msgspec.Struct, frozen=True):
    """A broker keeps this in place of a password. The metadata log stores its field names."""

    mechanism: str
    iterations: int
    salt: bytes
    stored_key: bytes
    server_key: bytes

    def __repr__(self) -> str:
        return f"Verifier({self.mechanism})"

    def accepts(self, password: bytes) -> bool:
        """True if the password is right. PBKDF2 makes this slow on purpose."""
        given = verifier_of(self.mechanism, password, self.salt, self.iterations)
        return hmac.compare_digest(given.stored_key, self.stored_key)


def salt_password(mechanism: str, password: bytes, salt: bytes, iterations: int) -> bytes:
    return hashlib.pbkdf2_hmac(DIGESTS[mechanism], password, salt, iterations)


def verifier_of(mechanism: str, password: bytes, salt: bytes, iterations: int) -> Verifier:
    salted = salt_password(mechanism, password, salt, iterations)
    return verifier_of_salted(mechanism, salted, salt, iterations)


def verifier_of_salted(mechanism: str, salted: bytes, salt: bytes, iterations: int) -> Verifier:
    digest = DIGESTS[mechanism]
    stored_key = hashlib.new(digest, hmac.digest(salted, b"Client Key", digest)).digest()
    server_key = hmac.digest(salted, b"Server Key", digest)
    return Verifier(mechanism, iterations, salt, stored_key, server_key)


class ScramClient:
    def __init__(self, mechanism: str, user: str, password: str, nonce: bytes) -> None:
        self._mechanism = mechanism
        self._password = password.encode()
        self._nonce = b64encode(nonce)
        name = user.replace("=", "=3D").replace(",", "=2C").encode()
        self._bare = b"n=%b,r=%b" % (name, self._nonce)
        self.first = b"n,," + self._bare
        self._expected = b""

    def prove(self, challenge: bytes) -> bytes:
        found = _SERVER_FIRST.fullmatch(challenge)
        if not found or not found[1].startswith(self._nonce) or int(found[3]) < MIN_ITERATIONS:
            raise ScramError
        mechanism, salt, iterations = self._mechanism, _decoded(found[2]), int(found[3])
        salted = salt_password(mechanism, self._password, salt, iterations)
        digest = DIGESTS[mechanism]
        keys = verifier_of_salted(mechanism, salted, salt, iterations)
        without_proof = b"c=biws,r=" + found[1]
        auth_message = b",".join([self._bare, challenge, without_proof])
        self._expected = b"v=" + b64encode(hmac.digest(keys.server_key, auth_message, digest))
        client_key = hmac.digest(salted, b"Client Key", digest)
        proof = _xor(client_key, hmac.digest(keys.stored_key, auth_message, digest))
        return without_proof + b",p=" + b64encode(proof)

    def check_server(self, signature: bytes) -> None:
        if not hmac.compare_digest(signature, self._expected):
            raise ScramError


class ScramServer:
    def __init__(self, first: bytes, verifier_for: Callable[[str], Verifier], nonce: bytes) -> None:
        found = _CLIENT_FIRST.fullmatch(first)
        if not found or found[2] not in (None, found[4]):
            raise ScramError
        self._header, self._bare = found[1], found[3]
        self.user = found[4].decode(errors="replace").replace("=2C", ",").replace("=3D", "=")
        self._keys = keys = verifier_for(self.user)
        self._nonce = found[5] + nonce.hex().encode()
        self.challenge = b"r=%b,s=%b,i=%d" % (self._nonce, b64encode(keys.salt), keys.iterations)

    def check_client(self, final: bytes) -> bytes:
        """Check the client's proof, and return the server's signature."""
        found, keys = _CLIENT_FINAL.fullmatch(final), self._keys
        # librdkafka before 2.6.1 puts its own nonce in front once more.
        if not found or not found[3].endswith(self._nonce) or _decoded(found[2]) != self._header:
            raise ScramError
        auth_message = b",".join([self._bare, self.challenge, found[1]])
        digest = DIGESTS[keys.mechanism]
        client_key = _xor(_decoded(found[4]), hmac.digest(keys.stored_key, auth_message, digest))
        if not hmac.compare_digest(hashlib.new(digest, client_key).digest(), keys.stored_key):
            raise ScramError
        return b"v=" + b64encode(hmac.digest(keys.server_key, auth_message, digest))


def _decoded(text: bytes) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise ScramError from None


def _xor(left: bytes, right: bytes) -> bytes:
    if len(left) != len(right):
        raise ScramError
    return (int.from_bytes(left) ^ int.from_bytes(right)).to_bytes(len(left))
