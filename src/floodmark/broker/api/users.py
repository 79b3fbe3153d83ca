"""DescribeUserScramCredentials and AlterUserScramCredentials."""

from collections import Counter
from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.broker.response import errors_into
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import AlterUserScramCredentialsResponse as Altered
from floodmark.protocol.generated import DescribeUserScramCredentialsResponse as Described
from floodmark.protocol.scram import NUMBERS
from floodmark.security.changes import ScramCredentialChange, alter_user


@handles(wire.DESCRIBE_USER_SCRAM_CREDENTIALS, {ResourceType.CLUSTER: Operation.DESCRIBE})
async def describe_users(
    broker: Broker, context: RequestContext, request: wire.DescribeUserScramCredentialsRequest
) -> Described:
    await broker.metadata.refresh()
    users, results = broker.image.access.users, []
    for name, times in Counter([each.name for each in request.users or ()] or list(users)).items():
        results.append(result := Described.DescribeUserScramCredentialsResult(name))
        if times > 1:
            result.error_code, result.error_message = ErrorCode.DUPLICATE_RESOURCE, "Name it once."
        elif name not in users:
            result.error_code, result.error_message = ErrorCode.RESOURCE_NOT_FOUND, "No such user."
        else:
            result.credential_infos = [
                Described.CredentialInfo(NUMBERS[each.mechanism], each.iterations)
                for each in users[name]
            ]
    return Described(results=results)


@handles(wire.ALTER_USER_SCRAM_CREDENTIALS, {ResourceType.CLUSTER: Operation.ALTER})
async def alter_users(
    broker: Broker, context: RequestContext, request: wire.AlterUserScramCredentialsRequest
) -> Altered:
    edits: dict[str, list[ScramCredentialChange]] = {}
    for gone in request.deletions:
        edits.setdefault(gone.name, []).append(ScramCredentialChange(gone.mechanism))
    for new in request.upsertions:
        password = ScramCredentialChange(
            new.mechanism, new.iterations, new.salt, new.salted_password
        )
        edits.setdefault(new.name, []).append(password)
    results, deadline_ms = [], broker.metadata.deadline()
    for name, own in edits.items():
        results.append(result := Altered.AlterUserScramCredentialsResult(name, 0, None))
        await yield_to_loop()
        with errors_into(result):
            await broker.metadata.change(partial(alter_user, name, own), deadline_ms)
    return Altered(results=results)
