"""Data from metadata format 1, before moves, the ledger and transactions, opens whole.

The archive is a stopped cluster of two brokers, with a snapshot. `kept` has 300 records, of which
group `g` has read 100. `forked` lost b and c to an unclean election, and their tail is saved.
"""

import json
import tarfile

from tests.support.commands import report, running, succeed
from tests.support.programs import CHECKOUT, free_ports, wait_until


def test_format_1(tmp_path):
    with tarfile.open(CHECKOUT / "tests/data/format-1.tar.gz") as archive:
        archive.extractall(tmp_path / "data")
    port = free_ports(2)[0]
    where = ("-b", f"127.0.0.1:{port}")
    settings = [
        "min.insync.replicas=1",
        "log.retention.ms=-1",
        f"offsets.retention.minutes={2**31 - 1}",
    ]
    settings.append(f"floodmark.saved.tails.max.ms={2**60}")
    up = ("up", "--port", port, "--data", tmp_path / "data", *(f"--override={s}" for s in settings))
    records = [b"record %d" % number for number in range(300)]
    with running(tmp_path / "log", *up) as cluster:
        cluster.wait_for("is ready")
        assert succeed("consume", "kept", *where).splitlines() == records
        assert succeed("consume", "kept", "--group", "g", *where).splitlines() == records[100:]

        (loss,) = wait_until(
            lambda: [e for e in report("losses", "list", *where) if e["records"]], "it"
        )
        lost = succeed("losses", "export", loss["id"], *where).splitlines()
        assert [json.loads(line)["value"] for line in lost] == ["b", "c"]
