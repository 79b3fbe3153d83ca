"""Turns requests to change users and ACLs into metadata records, or raises `ApiError`."""

from collections.abc import Sequence
from typing import NamedTuple

from floodmark.metadata.image import Image
from floodmark.metadata.records import AddAcls, MetadataRecord, RemoveAcls, SetUser
from floodmark.protocol import scram
from floodmark.protocol.acls import (
    CLUSTER_NAME,
    Acl,
    AclFilter,
    Operation,
    PatternType,
    Permission,
    ResourceType,
    is_host,
)
from floodmark.protocol.errors import ApiError, ErrorCode

MAX_ACLS = 100_000
MAX_USERS = 10_000
MAX_NAME_LENGTH = 1024

_MECHANISMS = {number: name for name, number in scram.NUMBERS.items()}


def _check_known(each: Acl | AclFilter) -> None:
    enums = {
        "kind": ResourceType,
        "pattern": PatternType,
        "operation": Operation,
        "permission": Permission,
    }
    for field, enum in enums.items():
        if (value := getattr(each, field)) not in list(enum):
            raise ApiError(ErrorCode.INVALID_REQUEST, f"There is no {field} {value}.")


def select(image: Image, wanted: AclFilter) -> list[Acl]:
    _check_known(wanted)
    return list(filter(wanted.selects, image.access.acls))


def check_acl(acl: Acl) -> None:
    _check_known(acl)
    is_vague = (
        ResourceType.ANY in (acl.kind, acl.operation, acl.permission)
        or acl.pattern < PatternType.LITERAL
    )
    # A host name never matches. Kafka stores one, so ACLs that are copied from Kafka may have one.
    # The name is harmless in a grant, but a denial would let in those whom it should keep out.
    is_harmless_grant = acl.permission == Permission.ALLOW and ":" not in acl.host
    for is_wrong, complaint in (
        (is_vague, "Only a filter can say ANY or MATCH"),
        (not acl.name, "Name the resource, or write *"),
        (
            acl.kind == ResourceType.CLUSTER and acl.name != CLUSTER_NAME,
            f"The cluster is {CLUSTER_NAME}",
        ),
        (":" not in acl.principal, "Write the principal as User:NAME"),
        (
            max(map(len, (acl.name, acl.principal, acl.host))) > MAX_NAME_LENGTH,
            f"A name may have up to {MAX_NAME_LENGTH} characters",
        ),
        (
            not (is_host(acl.host) or is_harmless_grant),
            "Write the host as an IP address, or *: a name would never match",
        ),
    ):
        if is_wrong:
            raise ApiError(ErrorCode.INVALID_REQUEST, f"{complaint}.")


def add_acl(acl: Acl, image: Image) -> list[MetadataRecord]:
    check_acl(acl)
    if acl in image.access.acls:
        return []
    if len(image.access.acls) >= MAX_ACLS:
        raise ApiError(ErrorCode.POLICY_VIOLATION, f"There are {MAX_ACLS} ACLs. Use prefixes.")
    return [AddAcls([acl])]


def remove_acls(wanted: AclFilter, removed: list[Acl], image: Image) -> list[MetadataRecord]:
    removed[:] = select(image, wanted)
    return [RemoveAcls(list(removed))] if removed else []


class ScramCredentialChange(NamedTuple):
    mechanism: int
    iterations: int = 0
    salt: bytes = b""
    salted: bytes | None = None  # None deletes the user's credential for this mechanism.


def alter_user(
    name: str, edits: Sequence[ScramCredentialChange], image: Image
) -> list[MetadataRecord]:
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise _unacceptable(f"A user's name has 1 to {MAX_NAME_LENGTH} characters.")
    if len({each.mechanism for each in edits}) < len(edits):
        raise ApiError(ErrorCode.DUPLICATE_RESOURCE, "Change each mechanism once in a request.")
    kept = {each.mechanism: each for each in image.access.users.get(name, ())}
    for number, iterations, salt, salted in edits:
        if not (mechanism := _MECHANISMS.get(number)):
            raise ApiError(ErrorCode.UNSUPPORTED_SASL_MECHANISM, "Use SCRAM-SHA-256 or -512.")
        if salted is None:
            if kept.pop(mechanism, None) is None:
                raise ApiError(
                    ErrorCode.RESOURCE_NOT_FOUND, f"The user has no {mechanism} password."
                )
        elif not scram.MIN_ITERATIONS <= iterations <= scram.MAX_ITERATIONS:
            raise _unacceptable(f"Use {scram.MIN_ITERATIONS} to {scram.MAX_ITERATIONS} iterations.")
        elif len(salt) > MAX_NAME_LENGTH:
            raise _unacceptable(f"A salt may have up to {MAX_NAME_LENGTH} bytes.")
        else:
            kept[mechanism] = scram.verifier_of_salted(mechanism, salted, salt, iterations)
    if name not in image.access.users and len(image.access.users) >= MAX_USERS:
        raise ApiError(ErrorCode.POLICY_VIOLATION, f"There are {MAX_USERS} users. Delete some.")
    return [SetUser(name, list(kept.values()))]


def _unacceptable(message: str) -> ApiError:
    return ApiError(ErrorCode.UNACCEPTABLE_CREDENTIAL, message)
