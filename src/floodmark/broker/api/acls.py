"""DescribeAcls, CreateAcls and DeleteAcls."""

from functools import partial

from msgspec.structs import astuple

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.broker.response import errors_into
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Acl, AclFilter, Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import DeleteAclsResponse as Deleted
from floodmark.protocol.generated import DescribeAclsResponse as Described
from floodmark.security import changes


def _check_enabled(broker: Broker) -> None:
    if not broker.config.security.checks_acls:
        raise ApiError(ErrorCode.SECURITY_DISABLED, "ACLs are off. Set authorizer.class.name.")


@handles(wire.DESCRIBE_ACLS, {ResourceType.CLUSTER: Operation.DESCRIBE})
async def describe_acls(
    broker: Broker, context: RequestContext, request: wire.DescribeAclsRequest
) -> Described:
    await broker.metadata.refresh()
    try:
        _check_enabled(broker)
        found = changes.select(broker.image, AclFilter(*astuple(request)))
    except ApiError as error:
        return Described(0, error.code, error.message)
    by_resource: dict[tuple[int, str, int], list[Described.AclDescription]] = {}
    for acl in found:
        by_resource.setdefault(acl[:3], []).append(Described.AclDescription(*acl[3:]))
    resources = [Described.DescribeAclsResource(*key, acls) for key, acls in by_resource.items()]
    return Described(0, 0, "", resources)


@handles(wire.CREATE_ACLS, {ResourceType.CLUSTER: Operation.ALTER})
async def create_acls(
    broker: Broker, context: RequestContext, request: wire.CreateAclsRequest
) -> wire.CreateAclsResponse:
    results, deadline_ms = [], broker.metadata.deadline()
    for each in request.creations:
        await yield_to_loop()
        results.append(result := wire.CreateAclsResponse.AclCreationResult(0, None))
        with errors_into(result):
            _check_enabled(broker)
            await broker.metadata.change(partial(changes.add_acl, Acl(*astuple(each))), deadline_ms)
    return wire.CreateAclsResponse(0, results)


@handles(wire.DELETE_ACLS, {ResourceType.CLUSTER: Operation.ALTER})
async def delete_acls(
    broker: Broker, context: RequestContext, request: wire.DeleteAclsRequest
) -> Deleted:
    results, deadline_ms = [], broker.metadata.deadline()
    for each in request.filters:
        await yield_to_loop()
        results.append(result := Deleted.DeleteAclsFilterResult(0, None))
        removed: list[Acl] = []
        decide = partial(changes.remove_acls, AclFilter(*astuple(each)), removed)
        with errors_into(result):
            _check_enabled(broker)
            await broker.metadata.change(decide, deadline_ms)
            result.matching_acls = [Deleted.DeleteAclsMatchingAcl(0, None, *acl) for acl in removed]
    return Deleted(0, results)
