"""ACLs and ACL filters, with the numbers of Kafka's protocol (KIP-140 and KIP-290)."""

from enum import IntEnum
from ipaddress import ip_address
from typing import NamedTuple

WILDCARD = "*"
CLUSTER_NAME = "kafka-cluster"


class ResourceType(IntEnum):
    ANY = 1
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class PatternType(IntEnum):
    ANY = 1
    MATCH = 2
    LITERAL = 3
    PREFIXED = 4


class Operation(IntEnum):
    ANY = 1
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


_CONFIGS = "DESCRIBE_CONFIGS ALTER_CONFIGS"
OPERATIONS_ON = {
    kind: [Operation[name] for name in names.split()]
    for kind, names in {
        ResourceType.TOPIC: f"READ WRITE CREATE DELETE ALTER DESCRIBE {_CONFIGS}",
        ResourceType.GROUP: f"READ DELETE DESCRIBE {_CONFIGS}",
        ResourceType.CLUSTER: f"CREATE ALTER DESCRIBE CLUSTER_ACTION {_CONFIGS} IDEMPOTENT_WRITE",
        ResourceType.TRANSACTIONAL_ID: "WRITE DESCRIBE",
    }.items()
}


class Permission(IntEnum):
    ANY = 1
    DENY = 2
    ALLOW = 3


class Acl(NamedTuple):
    """The metadata log stores this tuple, so the order of its fields must not change."""

    kind: int
    name: str
    pattern: int
    principal: str
    host: str
    operation: int
    permission: int

    def covers(self, name: str) -> bool:
        if self.pattern == PatternType.PREFIXED:
            return name.startswith(self.name)
        return self.name in (name, WILDCARD)


class AclFilter(NamedTuple):
    kind: int = ResourceType.ANY
    name: str | None = None
    pattern: int = PatternType.ANY
    principal: str | None = None
    host: str | None = None
    operation: int = Operation.ANY
    permission: int = Permission.ANY

    def selects(self, acl: Acl) -> bool:
        by_effect = self.pattern == PatternType.MATCH
        return (
            self.kind in (ResourceType.ANY, acl.kind)
            and (by_effect or self.pattern in (PatternType.ANY, acl.pattern))
            and (
                self.name is None or (acl.covers(self.name) if by_effect else self.name == acl.name)
            )
            and self.principal in (None, acl.principal)
            and self.host in (None, acl.host)
            and self.operation in (Operation.ANY, acl.operation)
            and self.permission in (Permission.ANY, acl.permission)
        )


def is_host(host: str) -> bool:
    """Clients are known by their addresses, so an ACL with a host's name would never match."""
    try:
        return host == WILDCARD or bool(ip_address(host))
    except ValueError:
        return False
