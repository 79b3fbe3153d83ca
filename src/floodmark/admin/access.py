"""Managing SCRAM users (KIP-554) and ACLs."""

from msgspec import Struct, structs

from floodmark.admin.client import Admin, check
from floodmark.errors import FloodmarkError
from floodmark.protocol import generated as wire
from floodmark.protocol import scram
from floodmark.protocol.acls import Acl, AclFilter
from floodmark.protocol.errors import ApiError
from floodmark.security.changes import check_acl

_Alter = wire.AlterUserScramCredentialsRequest


class User(Struct):
    name: str
    mechanisms: list[str]


async def list_users(admin: Admin) -> list[User]:
    request = wire.DescribeUserScramCredentialsRequest(None)
    reply = await admin.ask(wire.DESCRIBE_USER_SCRAM_CREDENTIALS, request)
    check(reply.error_code, reply.error_message, "The users")
    names = {number: name for name, number in scram.NUMBERS.items()}
    return [
        User(each.user, sorted(names.get(c.mechanism, "?") for c in each.credential_infos))
        for each in sorted(reply.results, key=lambda each: each.user)
    ]


async def set_password(admin: Admin, user: str, password: str) -> None:
    """Send a salted hash of the password for every mechanism, so no old password stays valid."""
    for mechanism, number in scram.NUMBERS.items():
        salt, iterations = admin.host.secret(scram.SALT_BYTES), scram.MIN_ITERATIONS
        salted = scram.salt_password(mechanism, password.encode(), salt, iterations)
        new = _Alter.ScramCredentialUpsertion(user, number, iterations, salt, salted)
        await _alter(admin, _Alter([], [new]))


async def delete_user(admin: Admin, name: str) -> None:
    user = next((each for each in await list_users(admin) if each.name == name), None)
    if user is None:
        raise FloodmarkError(f"There is no user {name!r}. `floodmark user list` shows them.")
    for mechanism in user.mechanisms:
        gone = _Alter.ScramCredentialDeletion(name, scram.NUMBERS[mechanism])
        await _alter(admin, _Alter([gone], []))


async def _alter(admin: Admin, request: _Alter) -> None:
    """Send one change. Kafka refuses a request that changes the same user twice."""
    for result in (await admin.ask(wire.ALTER_USER_SCRAM_CREDENTIALS, request)).results:
        check(result.error_code, result.error_message, f"User {result.user}")


async def list_acls(admin: Admin, wanted: AclFilter) -> list[Acl]:
    reply = await admin.ask(wire.DESCRIBE_ACLS, wire.DescribeAclsRequest(*wanted))
    check(reply.error_code, reply.error_message, "The ACLs")
    return [
        Acl(on.resource_type, on.resource_name, on.pattern_type, *structs.astuple(each))
        for on in reply.resources
        for each in on.acls
    ]


async def add_acls(admin: Admin, acls: list[Acl]) -> None:
    try:
        for acl in acls:  # A broker would store the valid ACLs even if it refused another.
            check_acl(acl)
    except ApiError as error:
        raise FloodmarkError(error.message) from None
    request = wire.CreateAclsRequest([wire.CreateAclsRequest.AclCreation(*acl) for acl in acls])
    for result in (await admin.ask(wire.CREATE_ACLS, request)).results:
        check(result.error_code, result.error_message, "The ACL")


async def remove_acls(admin: Admin, acls: list[Acl]) -> None:
    request = wire.DeleteAclsRequest([wire.DeleteAclsRequest.DeleteAclsFilter(*a) for a in acls])
    for result in (await admin.ask(wire.DELETE_ACLS, request)).filter_results:
        check(result.error_code, result.error_message, "The ACL")
