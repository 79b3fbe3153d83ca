"""These faults strike a consumer group, and are written to the cluster's log of faults."""

from datetime import datetime

from floodmark.admin import membership
from floodmark.admin.client import Admin
from floodmark.admin.groups import MemberView
from floodmark.admin.groups import membership as membership_of
from floodmark.config.setting import quoted
from floodmark.errors import FloodmarkError
from floodmark.local.reach import ask_cluster
from floodmark.local.supervisor import Supervisor

_MAX_LISTED_MEMBERS = 10
_NOTICE_MS = 6000  # By default a member heartbeats every 5 s.


def rebalance(cluster: Supervisor, group: str) -> None:
    began = datetime.now()
    ask_cluster(cluster, lambda admin: membership.rebalance(admin, group, notice_ms=_NOTICE_MS))
    cluster.record(f"rebalance group {quoted(group)}", began)


def expire_member(cluster: Supervisor, group: str, name: str | None) -> MemberView:
    """Remove the first member, or the first whose member, instance or client id is `name`."""

    async def expire(admin: Admin) -> MemberView:
        members = [member for member, _ in (await membership_of(admin, group)).members]
        chosen = _choose(group, members, name)
        await membership.expire_members(admin, group, [chosen.member_id])
        return chosen

    began = datetime.now()
    member = ask_cluster(cluster, expire)
    who = f"{quoted(member.member_id)} (client_id {quoted(member.client_id)})"
    cluster.record(f"expire member {who} of group {quoted(group)}", began)
    return member


def _choose(group: str, members: list[MemberView], name: str | None) -> MemberView:
    if not members:
        raise FloodmarkError(f"Group {quoted(group)} has no members. Wait until one joins.")
    for each in members:
        if name is None or name in (each.member_id, each.instance_id, each.client_id):
            return each
    known = ", ".join(quoted(each.member_id) for each in members[:_MAX_LISTED_MEMBERS])
    raise FloodmarkError(
        f"Group {quoted(group)} has no member {quoted(str(name))}. Give a client id, an instance "
        f"id or a member id, such as {known}."
    )
