"""Kafka's rules for ACLs: a denial beats any permission, and without either the answer is no."""

from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple

from floodmark.config.security import ANONYMOUS, SecurityConfig
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.protocol.acls import WILDCARD, Acl, Operation, PatternType, Permission, ResourceType

_EVERYONE = f"User:{WILDCARD}"
# Allowing a listed operation also allows the operation that is its key. A denial implies nothing.
_IMPLIED_BY = {
    Operation.DESCRIBE: (Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER),
    Operation.DESCRIBE_CONFIGS: (Operation.ALTER_CONFIGS,),
}


class ClientIdentity(NamedTuple):
    principal: str = ANONYMOUS
    host: str = ""
    listener: str = ""


class Authorizer:
    def __init__(self, security: SecurityConfig, metadata_log: MetadataLog) -> None:
        self._security = security
        self._metadata_log = metadata_log

    def allows(
        self, who: ClientIdentity, operation: Operation, kind: ResourceType, name: str
    ) -> bool:
        if not self._security.checks_acls:
            # Even without ACLs, only brokers may send the requests that are meant for brokers.
            return operation != Operation.CLUSTER_ACTION or self._is_broker(who)
        has_acl = is_allowed = False
        for acl in self._metadata_log.image.access.covering(kind, name):
            has_acl = True
            if _applies(acl, who, operation):
                if acl.permission == Permission.DENY:
                    return self._is_super(who)
                is_allowed = True
        if is_allowed or self._is_super(who):
            return True
        is_open = self._security.allows_without_acl and not has_acl
        return is_open and (operation != Operation.CLUSTER_ACTION or self._is_broker(who))

    def allows_any(self, who: ClientIdentity, operation: Operation, kind: ResourceType) -> bool:
        """True if the operation is allowed on some resource of this type, existing or not."""
        if self.allows(who, operation, kind, WILDCARD):
            return True
        return any(
            # No real name has a NUL, so only a prefix or the wildcard can deny the made-up name.
            self.allows(
                who, operation, kind, acl.name + "\0" * (acl.pattern == PatternType.PREFIXED)
            )
            for acl in self._metadata_log.image.access.acls
            if acl.kind == kind and _applies(acl, who, operation)
        )

    def _is_super(self, who: ClientIdentity) -> bool:
        return who.principal in self._security.super_users or (
            who.principal != ANONYMOUS and self._is_broker(who)
        )

    def _is_broker(self, who: ClientIdentity) -> bool:
        """True for a super user, or a principal that a broker named in its registration."""
        is_named = who.principal != ANONYMOUS
        return who.principal in self._security.super_users or any(
            each.principal == who.principal and (is_named or each.peer_listener == who.listener)
            for each in self._metadata_log.image.brokers.values()
        )


@lru_cache(maxsize=4096)
def _address(host: str) -> object:
    """Java and Python spell IPv6 addresses differently."""
    return ip_address(host) if ":" in host else host


def _applies(acl: Acl, who: ClientIdentity, operation: Operation) -> bool:
    implying = _IMPLIED_BY.get(operation, ()) if acl.permission == Permission.ALLOW else ()
    return (
        acl.principal in (who.principal, _EVERYONE)
        and (acl.host == WILDCARD or _address(acl.host) == _address(who.host))
        and acl.operation in (operation, Operation.ALL, *implying)
    )
