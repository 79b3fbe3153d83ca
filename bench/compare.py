"""Put loads on three brokers, and print the rate, the latency and the brokers' CPU time."""

import argparse
import tempfile
from pathlib import Path

from bench.loads import LOADS, run_round
from bench.systems import Floodmark, brokers_of
from floodmark.admin.topics import delete_topic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(LOADS))
    parser.add_argument("--systems", choices=["floodmark"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Floodmark(Path(folder)) as cluster:
        print(
            f"Brokers of {cluster.source}:", *(each.pid for each in brokers_of(cluster)), flush=True
        )
        for name in options.only.split(","):
            for number in range(options.rounds):
                topic = f"{name}-{number}"
                figures = run_round(LOADS[name], cluster, topic, options.seconds)
                print(name, *(f"{key}={value:.2f}" for key, value in figures.items()), flush=True)
                cluster.target.run(lambda admin, topic=topic: delete_topic(admin, topic))


if __name__ == "__main__":
    main()
