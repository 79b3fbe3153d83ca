"""These cases cover users, ACLs, and the rights that each API requires."""

from floodmark.broker.request import HANDLERS
from floodmark.protocol import generated as api
from floodmark.protocol.acls import (
    OPERATIONS_ON,
    Acl,
    AclFilter,
    Operation,
    PatternType,
    Permission,
    ResourceType,
)
from floodmark.protocol.extensions import FIRST_KEY
from tests.differential.cases import case
from tests.differential.recorder import Recorder
from tests.support import rights
from tests.support.programs import wait_until


@case
def a_login_where_none_is_asked(t):
    t.ask(api.SASL_HANDSHAKE, api.SaslHandshakeRequest("PLAIN"))
    t.ask(api.SASL_AUTHENTICATE, api.SaslAuthenticateRequest(b"\0a\0b"))


@case
def users(t):
    alter, describe = api.AlterUserScramCredentialsRequest, api.DescribeUserScramCredentialsRequest
    name, asked = t.prefix, describe([describe.UserName(t.prefix)])

    def new(user=name, mechanism=1, iterations=4096):
        return alter.ScramCredentialUpsertion(user, mechanism, iterations, b"salt", bytes(32))

    def gone(mechanism=1):
        return alter.ScramCredentialDeletion(name, mechanism)

    def await_and_show(count):
        def infos():
            return (
                t.ask_unrecorded(api.DESCRIBE_USER_SCRAM_CREDENTIALS, asked)
                .results[0]
                .credential_infos
            )

        wait_until(lambda: len(infos()) == count, "the user")
        t.ask(api.DESCRIBE_USER_SCRAM_CREDENTIALS, asked)

    for deletions, upsertions, count in (
        *(([], [bad], 0) for bad in (new(""), new(mechanism=0), new(iterations=1))),
        *(([], [new(iterations=99_999)], 0), ([gone()], [], 0), ([], [new(), new()], 0)),
        *(([], [new()], 1), ([], [new(mechanism=2)], 2), ([gone()], [], 1), ([gone(2)], [], 0)),
    ):
        t.ask(api.ALTER_USER_SCRAM_CREDENTIALS, alter(deletions, upsertions))
        await_and_show(count)
    t.ask(api.DESCRIBE_USER_SCRAM_CREDENTIALS, describe(asked.users * 2))


@case
def acls(t):
    exact = Acl(
        ResourceType.TOPIC, f"{t.prefix}-a", PatternType.LITERAL, "User:a", "*", Operation.READ, 3
    )
    prefix = exact._replace(name=t.prefix, pattern=PatternType.PREFIXED, principal="User:b")

    def await_count(count):
        request = api.DescribeAclsRequest(*AclFilter())
        wait_until(
            lambda: len(t.ask_unrecorded(api.DESCRIBE_ACLS, request).resources) == count, "ACLs"
        )

    for each in (exact, exact, prefix, exact._replace(name=""), exact._replace(principal="a")):
        t.ask(api.CREATE_ACLS, api.CreateAclsRequest([api.CreateAclsRequest.AclCreation(*each)]))
    await_count(2)
    by_effect = AclFilter(ResourceType.TOPIC, exact.name, PatternType.MATCH)
    for wanted in (
        *(
            AclFilter(),
            by_effect,
            AclFilter(name=exact.name),
            AclFilter(pattern=PatternType.PREFIXED),
        ),
        *(
            AclFilter(principal="User:b"),
            AclFilter(operation=Operation.ALL),
            AclFilter(ResourceType.GROUP),
        ),
    ):
        t.ask(api.DESCRIBE_ACLS, api.DescribeAclsRequest(*wanted))
    for wanted in (AclFilter(ResourceType.GROUP), by_effect):
        t.ask(
            api.DELETE_ACLS,
            api.DeleteAclsRequest([api.DeleteAclsRequest.DeleteAclsFilter(*wanted)]),
        )
    await_count(0)


@case
def acls_with_a_host_name(t):
    acl = Acl(
        ResourceType.TOPIC, t.prefix, PatternType.LITERAL, "User:a", "localhost", Operation.READ, 3
    )

    def stored():
        return t.ask_unrecorded(api.DESCRIBE_ACLS, api.DescribeAclsRequest(*AclFilter())).resources

    for permission in (Permission.ALLOW, Permission.DENY):
        creation = api.CreateAclsRequest.AclCreation(*acl._replace(permission=permission))
        if not t.ask(api.CREATE_ACLS, api.CreateAclsRequest([creation])).results[0].error_code:
            wait_until(stored, "the ACL")
        everything = api.DeleteAclsRequest.DeleteAclsFilter(*AclFilter())
        t.ask_unrecorded(api.DELETE_ACLS, api.DeleteAclsRequest([everything]))
        wait_until(lambda: not stored(), "the ACL to go")


def differences_in_rights(ours, theirs):
    """Compare each API's denials with no right, with each right alone, and with all but each."""
    every = [(kind, each) for kind, operations in OPERATIONS_ON.items() for each in operations]
    trials = {"nothing": []}
    for right in every:
        trials[f"only {right}"] = [right]
        trials[f"all but {right}"] = [each for each in every if each != right]
    mine, kafkas = (_verdicts(cluster, trials) for cluster in (ours, theirs))
    assert len({frozenset(each) for each in mine.values()}) > 4
    return [f"{key}: {mine[key]}, Kafka {kafkas[key]}" for key in mine if mine[key] != kafkas[key]]


def _verdicts(cluster, trials):
    # DeleteTopics names an absent topic, so that it deletes nothing. Rights are checked first.
    absent, verdicts = ("rights-absent", bytes(16)), {}
    with Recorder(cluster, "rights", None) as t:
        topic, group = t.topic(), t.group()
        for trial, granted in trials.items():
            rights.allow(cluster, granted)
            for kind in (handler.api for key, handler in HANDLERS.items() if key < FIRST_KEY):
                request = rights.request_for(
                    kind, absent if kind is api.DELETE_TOPICS else topic, group
                )
                with cluster.wire(source=rights.OTHER_HOST) as wire:
                    reply = wire.ask(kind, request, rights.version_of(kind))
                verdicts[kind.name, trial] = rights.denials_in(reply)
    rights.remove_all_acls(cluster)
    return verdicts
