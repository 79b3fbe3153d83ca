"""A comparison plays the same steps on both clusters, and separates known from new differences."""

import random
from concurrent.futures import ThreadPoolExecutor

from tests.differential.known import Difference
from tests.differential.recorder import Recorder


def lowest():
    return lambda kind: kind.min_version


def highest():
    return lambda kind: kind.max_version


def any_version(seed):
    rng = random.Random(seed)
    return lambda kind: rng.randint(kind.min_version, kind.max_version)


def _error_codes(reply):
    return {code for path, code in reply.items() if path.endswith(".error_code") and code}


class Comparison:
    def __init__(self, ours, theirs, known):
        self._clusters = ours, theirs
        self._known = known
        self.covered = set()  # This set holds (API key, version) pairs.
        self.unknown = []
        self._used = set()

    def play(self, name, steps, make_picker=highest):
        def record(cluster):
            with Recorder(cluster, name, make_picker()) as recorder:
                steps(recorder)
            return recorder.replies

        with ThreadPoolExecutor() as threads:  # Each thread mostly waits for its cluster.
            recorded = list(threads.map(record, self._clusters))
        for (kind, version, request, ours), (*_, theirs) in zip(*recorded, strict=True):
            self.covered.add((kind.key, version))
            for path in sorted(ours.keys() & theirs.keys()):
                if ours[path] != theirs[path]:
                    values = ours[path], theirs[path]
                    errors = _error_codes(ours), _error_codes(theirs)
                    self._judge(
                        Difference(name, version, kind.name + path, *values, errors, request)
                    )

    def _judge(self, found):
        reasons = [title for title, explains in self._known.items() if explains(found)]
        self._used.update(reasons)
        if not reasons:
            self.unknown.append(
                f"{found.case} v{found.version} {found.path}: {found.ours!r}, "
                f"Kafka {found.theirs!r} <- {found.request}"
            )

    def check(self):
        """Assert that every difference is known, and that every known difference still exists."""
        assert not self.unknown, "\n".join(line[:420] for line in self.unknown)
        assert self._used == set(self._known)
