"""ConsumerGroupHeartbeat. A null field has not changed. In v1 members bring ids, and patterns."""

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.assignors import ASSIGNORS
from floodmark.coordinator.group.consumer_group import ConsumerGroup, HeartbeatResult, check_epoch
from floodmark.coordinator.group.consumers import AWAY, JOINING, LEAVING, Consumer, by_topic
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import CONSUMER_GROUP_HEARTBEAT
from floodmark.protocol.generated import ConsumerGroupHeartbeatRequest as Request
from floodmark.protocol.generated import ConsumerGroupHeartbeatResponse as Response
from floodmark.protocol.ids import id_text, new_id
from floodmark.protocol.patterns import whole_match

MAX_SUBSCRIPTION_BYTES = 256 * 1024
MAX_TEXT_BYTES = 4096
_OWN_ID_SINCE = 1


@handles(CONSUMER_GROUP_HEARTBEAT, {Kind.GROUP: Operation.READ, Kind.TOPIC: Operation.DESCRIBE})
def consumer_group_heartbeat(call: RequestContext, request: Request) -> Response | None:
    try:
        call.require(Kind.GROUP, request.group_id)
        for name in request.subscribed_topic_names or ():
            call.require_topic(name)
        _check(call, request)
        group, member = _identify(call, request)
        if request.member_epoch < JOINING:
            _leave(call, request, group, member)
        else:
            _beat(call, request, group, member)
    except ApiError as error:
        return Response(0, error.code, error.message or None)
    return None


def _check(call: RequestContext, request: Request) -> None:
    epoch, topics = request.member_epoch, request.subscribed_topic_names
    is_joining, pattern = epoch == JOINING, request.subscribed_topic_regex
    texts = (request.member_id, request.instance_id, request.rack_id, pattern)
    needs_id = call.version >= _OWN_ID_SINCE or not is_joining
    for is_wrong, complaint in (
        (not request.group_id.strip(), "The group id is empty"),
        (needs_id and not request.member_id.strip(), "The member id is empty"),
        ("" in (request.instance_id, request.rack_id), "An instance id or a rack is empty"),
        (epoch < AWAY, f"There is no member epoch {epoch}"),
        (epoch == AWAY and request.instance_id is None, "Only a static member can step away"),
        (is_joining and request.rebalance_timeout_ms < 0, "Joining takes a rebalance timeout"),
        (is_joining and request.topic_partitions != [], "A member that joins owns no partitions"),
        (is_joining and topics is None and pattern is None, "Joining takes a subscription"),
        (
            sum(len(each.encode()) + 2 for each in topics or ()) > MAX_SUBSCRIPTION_BYTES,
            f"The topics' names exceed {MAX_SUBSCRIPTION_BYTES} bytes; use a pattern",
        ),
        (
            any(len(each.encode()) > MAX_TEXT_BYTES for each in filter(None, texts)),
            f"An id or the pattern exceeds {MAX_TEXT_BYTES} bytes",
        ),
    ):
        if is_wrong:
            raise ApiError(ErrorCode.INVALID_REQUEST, f"{complaint}.")
    if request.server_assignor not in (None, *ASSIGNORS):
        raise ApiError(ErrorCode.UNSUPPORTED_ASSIGNOR, f"Use {' or '.join(ASSIGNORS)}.")
    if pattern:
        whole_match(pattern)


def _identify(call: RequestContext, request: Request) -> tuple[ConsumerGroup, Consumer]:
    shard, instance = call.shard(request.group_id), request.instance_id
    if request.member_epoch != JOINING:
        entry = shard.entries.get(request.group_id)
        if entry is None or not isinstance(entry.group, ConsumerGroup):
            # It was expelled, and the group has changed protocol since. Rejoining changes it back.
            is_gone = entry is None or request.member_epoch < JOINING
            raise ApiError(ErrorCode.GROUP_ID_NOT_FOUND if is_gone else ErrorCode.UNKNOWN_MEMBER_ID)
        return entry.group, entry.group.find(request.member_id, instance)
    shard.check_room(request.group_id)
    group = shard.consumer_side(request.group_id)
    id = request.member_id or id_text(new_id(call.broker.context.host.random))
    holder = group.by_instance.get(instance or "")
    if holder and holder.id != id and holder.epoch != AWAY and holder.protocols is None:
        raise ApiError(ErrorCode.UNRELEASED_INSTANCE_ID, "A running member has this instance id.")
    return group, group.admit(id, instance)


def _leave(call: RequestContext, request: Request, group: ConsumerGroup, member: Consumer) -> None:
    def done(error: ErrorCode) -> None:
        call.reply(
            Response(0, error) if error else Response(0, 0, None, member.id, request.member_epoch)
        )

    call.reply_later()
    if request.member_epoch == LEAVING:
        group.dismiss(member, "left", done)
    else:
        group.step_away(member, done)


def _beat(call: RequestContext, request: Request, group: ConsumerGroup, member: Consumer) -> None:
    named = request.topic_partitions
    topics, pattern = request.subscribed_topic_names, request.subscribed_topic_regex
    owned = (
        None if named is None else {(t.topic_id, index) for t in named for index in t.partitions}
    )
    if request.member_epoch != JOINING:
        check_epoch(member, request.member_epoch, owned)
    member.client_id, member.client_host, member.protocols = call.client_id, call.client_host, None
    member.principal = call.who.principal
    member.rack = request.rack_id or member.rack
    if request.rebalance_timeout_ms >= 0:
        member.rebalance_timeout_ms = request.rebalance_timeout_ms
    group.subscribe(
        member,
        member.topics if topics is None else topics,
        member.pattern if pattern is None else pattern,
        request.server_assignor or member.assignor,
    )

    def done(standing: HeartbeatResult) -> None:
        response = Response(0, standing.error)
        if not standing.error:
            response.member_id, response.member_epoch = member.id, standing.epoch
            response.heartbeat_interval_ms = call.broker.config.consumer_heartbeat_ms
        if standing.partitions is not None:
            held = by_topic(standing.partitions).items()
            response.assignment = Response.Assignment(
                [Response.TopicPartitions(*each) for each in held]
            )
        call.reply(response)

    # A client that has had an error sends everything, and wants everything.
    is_full = (
        request.rebalance_timeout_ms >= 0
        and owned is not None
        and (topics, pattern) != (None, None)
    )
    call.reply_later()
    group.heartbeat(member, request.member_epoch, owned, wants_all=is_full, done=done)
