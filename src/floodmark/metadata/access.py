"""The cluster's users and ACLs."""

from collections import Counter
from collections.abc import Iterable, Iterator

from floodmark.protocol.acls import WILDCARD, Acl, PatternType
from floodmark.protocol.scram import Verifier


class Access:
    def __init__(self, users: dict[str, list[Verifier]], acls: Iterable[Acl]) -> None:
        self.users = users
        self.acls: dict[Acl, None] = {}
        self._by_resource: dict[tuple[int, int, str], dict[Acl, None]] = {}
        self._prefix_lengths: Counter[int] = Counter()
        self.add(acls)

    def verifier(self, user: str, mechanism: str) -> Verifier | None:
        return next((v for v in self.users.get(user, ()) if v.mechanism == mechanism), None)

    def set_user(self, name: str, verifiers: list[Verifier]) -> None:
        self.users[name] = verifiers
        if not verifiers:
            del self.users[name]

    def add(self, acls: Iterable[Acl]) -> None:
        for acl in acls:
            if acl not in self.acls:
                self.acls[acl] = None
                self._by_resource.setdefault((acl.kind, acl.pattern, acl.name), {})[acl] = None
                if acl.pattern == PatternType.PREFIXED:
                    self._prefix_lengths[len(acl.name)] += 1

    def remove(self, acls: Iterable[Acl]) -> None:
        for acl in acls:
            if acl in self.acls:
                resource = acl.kind, acl.pattern, acl.name
                del self.acls[acl], self._by_resource[resource][acl]
                if not self._by_resource[resource]:
                    del self._by_resource[resource]
                if acl.pattern == PatternType.PREFIXED:
                    self._prefix_lengths -= Counter([len(acl.name)])

    def covering(self, kind: int, name: str) -> Iterator[Acl]:
        for literal in (name, WILDCARD):
            yield from self._by_resource.get((kind, PatternType.LITERAL, literal), ())
        for length in self._prefix_lengths:
            if length <= len(name):
                yield from self._by_resource.get((kind, PatternType.PREFIXED, name[:length]), ())
