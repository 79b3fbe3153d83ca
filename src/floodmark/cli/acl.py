"""floodmark acl add|list|remove"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import click

from floodmark.admin import access
from floodmark.admin.client import Target
from floodmark.cli.options import NAME, USER, Decorator, combined, confirm, json_option, yes_option
from floodmark.cli.output import print_json, print_table
from floodmark.cli.remote import talks_to_cluster
from floodmark.errors import FloodmarkError
from floodmark.protocol.acls import (
    CLUSTER_NAME,
    OPERATIONS_ON,
    WILDCARD,
    Acl,
    AclFilter,
    Operation,
    PatternType,
    Permission,
    ResourceType,
    is_host,
)

# There is a column for each field of `Acl`. An enum gives the words for a field's numbers.
_COLUMNS: dict[str, Any] = {
    "resource": ResourceType,
    "name": None,
    "pattern": PatternType,
    "principal": None,
    "host": None,
    "operation": Operation,
    "permission": Permission,
}


def _word(member: ResourceType | PatternType | Operation | Permission) -> str:
    return member.name.lower().replace("_", "-")


_OPERATIONS = {
    _word(each): each
    for each in Operation
    if each == Operation.ALL or any(each in some for some in OPERATIONS_ON.values())
}
_OPERATION_CHOICE = click.Choice(list(_OPERATIONS), case_sensitive=False)


@dataclass
class _AclOptions:
    user: tuple[str, ...]
    operation: tuple[str, ...]
    topic: tuple[str, ...]
    group: tuple[str, ...]
    transactional_id: tuple[str, ...]
    cluster: bool
    prefixed: bool
    deny: bool
    host: str | None

    @property
    def principals(self) -> list[str]:
        return [f"User:{name}" for name in self.user]

    @property
    def operations(self) -> list[Operation]:
        return [_OPERATIONS[each] for each in self.operation]

    @property
    def resources(self) -> list[tuple[ResourceType, str, PatternType]]:
        named = {
            ResourceType.TOPIC: self.topic,
            ResourceType.GROUP: self.group,
            ResourceType.TRANSACTIONAL_ID: self.transactional_id,
        }
        pattern = PatternType.PREFIXED if self.prefixed else PatternType.LITERAL
        found = [(kind, name, pattern) for kind, names in named.items() for name in names]
        return found + [(ResourceType.CLUSTER, CLUSTER_NAME, PatternType.LITERAL)] * self.cluster

    def acls(self) -> list[Acl]:
        if not (self.user and self.operation and self.resources):
            raise click.UsageError(
                "Give --user, --operation, and one of --topic, --group, --transactional-id and "
                "--cluster."
            )
        if self.prefixed and any(name.endswith(WILDCARD) for _, name, _ in self.resources):
            raise click.UsageError("With --prefixed, write the prefix without *.")
        if not is_host(self.host or WILDCARD):
            raise click.UsageError("Write --host as an IP address: a name would never match.")
        pairs = list(product(self.resources, self.operations))
        valid = [(on, op) for on, op in pairs if op in (Operation.ALL, *OPERATIONS_ON[on[0]])]
        for on, op in pairs:
            if all(on != each for each, _ in valid) or all(op != each for _, each in valid):
                choices = ", ".join(map(_word, OPERATIONS_ON[on[0]]))
                raise click.UsageError(f"A {_word(on[0])} has no {_word(op)}. Use {choices}.")
        permission = Permission.DENY if self.deny else Permission.ALLOW
        return [
            Acl(*on, principal, self.host or WILDCARD, op, permission)
            for principal, (on, op) in product(self.principals, valid)
        ]

    def find(self, target: Target, *, with_covering: bool) -> list[Acl]:
        def is_about(acl: Acl, kind: ResourceType, name: str, pattern: PatternType) -> bool:
            widen = with_covering and pattern == PatternType.LITERAL
            return AclFilter(kind, name, PatternType.MATCH if widen else pattern).selects(acl)

        pattern = PatternType.PREFIXED if self.prefixed and not self.resources else PatternType.ANY
        permission = Permission.DENY if self.deny else Permission.ANY
        wanted = AclFilter(pattern=pattern, host=self.host, permission=permission)
        return sorted(
            acl
            for acl in target.run(lambda admin: access.list_acls(admin, wanted))
            if (not self.user or acl.principal in self.principals)
            and (not self.operation or acl.operation in self.operations)
            and (not self.resources or any(is_about(acl, *on) for on in self.resources))
        )


def _names_option(flag: str, help: str) -> Decorator:
    kind = USER if flag == "--user" else NAME
    return click.option(flag, type=kind, multiple=True, metavar="NAME", help=help)


_acl_options = combined(
    _names_option("--user", "* is every user. This and the next four may be repeated."),
    click.option("--operation", type=_OPERATION_CHOICE, multiple=True),
    _names_option("--topic", "* is every topic."),
    _names_option("--group", "* is every group."),
    _names_option("--transactional-id", "* is every id."),
    click.option("--cluster", is_flag=True, help="The cluster itself."),
    click.option("--prefixed", is_flag=True, help="The names of resources are prefixes."),
    click.option("--deny", is_flag=True, help="A denial, which beats any permission."),
    click.option("--host", type=NAME, metavar="IP", help="Only from this address."),
    json_option,
    talks_to_cluster(),
)


def _show(acls: list[Acl], as_json: bool) -> None:
    rows = [
        [_word(enum(v)) if enum else v for enum, v in zip(_COLUMNS.values(), each, strict=True)]
        for each in acls
    ]
    if as_json:
        print_json([dict(zip(_COLUMNS, row, strict=True)) for row in rows])
    else:
        print_table([column.upper() for column in _COLUMNS], rows)


@click.group()
def acl() -> None:
    """Manage what users may do."""


@acl.command()
@_acl_options
def add(target: Target, as_json: bool, **chosen: Any) -> None:
    """Allow or deny each operation on each resource that has it."""
    acls = _AclOptions(**chosen).acls()
    target.run(lambda admin: access.add_acls(admin, acls))
    _show(acls, as_json)


@acl.command("list")
@_acl_options
def list_acls(target: Target, as_json: bool, **chosen: Any) -> None:
    """Show the ACLs. For a resource, also the prefixes and wildcards that cover it."""
    _show(_AclOptions(**chosen).find(target, with_covering=True), as_json)


@acl.command()
@yes_option
@_acl_options
def remove(target: Target, as_json: bool, yes: bool, **chosen: Any) -> None:
    """Remove the ACLs that match all of the options given."""
    choice = _AclOptions(**chosen)
    if not (choice.user or choice.resources):
        raise click.UsageError("Give --user or a resource.")
    if not (acls := choice.find(target, with_covering=False)):
        raise FloodmarkError("No ACL is like that. `floodmark acl list` shows them.")
    _show(acls, as_json)
    confirm(f"Remove these {len(acls)} ACL(s)?", yes=yes)
    target.run(lambda admin: access.remove_acls(admin, acls))
