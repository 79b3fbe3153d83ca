"""Measure what an open dashboard costs a cluster of 1,000 busy partitions, and how it responds."""

import random
import statistics
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
from confluent_kafka import Producer

from bench.loads import CLIENT
from bench.systems import summary
from floodmark.cli.output import note, print_table
from tests.support.browser import chromium
from tests.support.commands import running, succeed
from tests.support.programs import free_ports

PARTITIONS = 1000
RECORD_BYTES = 1024
ROUNDS = 12
ROUND_S = 2  # The slowest view polls once in this time.
WARM_UP_S = 20
VIEWS = {"closed": None, "overview": "#/", "topic": "#/topic/wide", "picture": "#/partition/wide/0"}
# This script records the page's longest task, which is how long a click could have to wait.
WATCH_PAUSES = """
window.longest = 0;
new PerformanceObserver((list) => {
  longest = Math.max(longest, ...list.getEntries().map((each) => each.duration));
}).observe({ type: "longtask" });
"""


class BackgroundProducer(threading.Thread):
    """This producer never pauses, so that every view is measured in the same steady state."""

    def __init__(self, server):
        super().__init__(daemon=True)
        self.producer, self.sent = Producer({"bootstrap.servers": server, **CLIENT}), 0

    def run(self):
        value = bytes(RECORD_BYTES)
        while True:
            # Choose at random, or all partitions would roll their segments in the same second.
            partition = random.randrange(PARTITIONS)
            try:
                for _ in range(200):
                    self.producer.produce("wide", value, None, partition)
                    self.sent += 1
            except BufferError:
                self.producer.poll(0.002)

    def delivered_mb(self):
        return (self.sent - len(self.producer)) * RECORD_BYTES / 1e6


def cpu_seconds(up):
    """Return the CPU time of the web server and the browser."""
    browser = [p for p in psutil.Process().children(recursive=True) if "chrom" in p.name()]
    return sum(sum(each.cpu_times()[:2]) for each in (psutil.Process(up.process.pid), *browser))


def main():
    port = free_ports(3)[0]
    server = f"127.0.0.1:{port}"
    found = {view: SimpleNamespace(speeds=[], shares=[], pause=0) for view in VIEWS}
    retention = [
        "log.retention.bytes=1",
        "log.segment.bytes=1000000",
        "log.retention.check.interval.ms=1000",
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        running(
            Path(folder, "log"),
            "up",
            "--port",
            port,
            "--ui-port",
            0,
            *(f"--override={s}" for s in retention),
            cwd=folder,
        ) as up,
        chromium() as browser,
    ):
        url = up.wait_for(r"Dashboard: (\S+)\n")[1]
        succeed("topic", "create", "wide", "--partitions", PARTITIONS, "-b", server)
        (load := BackgroundProducer(server)).start()
        time.sleep(WARM_UP_S)
        page = browser.new_page()
        for number in range(ROUNDS):
            for view, place in random.sample(list(VIEWS.items()), len(VIEWS)):
                page.goto(f"{url}/{place}" if place else "about:blank")
                page.wait_for_selector("table, .picture" if place else "body", state="attached")
                page.wait_for_timeout(1000)
                page.evaluate(WATCH_PAUSES + "null")
                before, began, delivered = (
                    cpu_seconds(up),
                    time.perf_counter(),
                    load.delivered_mb(),
                )
                page.wait_for_timeout(ROUND_S * 1000)
                elapsed = time.perf_counter() - began
                found[view].speeds.append((load.delivered_mb() - delivered) / elapsed)
                used = (cpu_seconds(up) - before) / elapsed
                found[view].shares.append(100 * used / psutil.cpu_count())
                found[view].pause = max(found[view].pause, page.evaluate("longest"))
            note(f"round {number + 1} of {ROUNDS}")
    base = statistics.median(found["closed"].speeds)
    print_table(
        ["DASHBOARD", "MB/S", "CHANGE", "ITS SHARE OF ALL CPU, %", "LONGEST PAUSE, MS"],
        [
            [
                view,
                summary(each.speeds, "{:.1f}"),
                f"{statistics.median(each.speeds) / base - 1:+.1%}",
                summary(each.shares, "{:.1f}"),
                round(each.pause) or "under 50",
            ]
            for view, each in found.items()
        ],
    )


if __name__ == "__main__":
    main()
