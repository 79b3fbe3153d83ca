"""Time whole runs of `floodmark chaos`, and count how often each gives the right verdict."""

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import billing
from tests.support.commands import run

FLAGS = ("--input", f"orders={billing.ORDERS}", "--output", "invoices", "--group", "billing")


def one_run(name):
    """Return the seconds that it took, and whether every fault struck and the verdict is right."""
    command, verdict = billing.command(name), billing.APPLICATIONS[name]
    began = time.monotonic()
    done = run("chaos", *FLAGS, "--expect", verdict, "--json", "--", *command)
    seconds = time.monotonic() - began
    report = json.loads(done.stdout) if done.stdout else {"verdict": None, "trials": []}
    is_right = done.returncode == 0 and report["verdict"] == verdict
    if not (is_right and all(each["struck"] for each in report["trials"])):
        print(f"{name} went wrong:", done.stderr.decode(), done.stdout.decode(), file=sys.stderr)
        return seconds, False
    return seconds, True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = ["confluent/at_least_once", "confluent/transactional"]
    parser.add_argument("applications", nargs="*", default=default, help="Names, or `all`.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="Runs at once. More spoil the times.")
    options = parser.parse_args()
    names = billing.APPLICATIONS if options.applications == ["all"] else options.applications
    print("| Application | Right verdicts | A whole run, s |\n| --- | --- | --- |")
    are_all_right = True
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {name: pool.map(one_run, [name] * options.rounds) for name in names}
        for name, each in runs.items():
            seconds, rights = zip(*each, strict=True)
            spread = f"{statistics.median(seconds):.0f} ({min(seconds):.0f}-{max(seconds):.0f})"
            print(f"| {name} | {sum(rights)} of {len(rights)} | {spread} |", flush=True)
            are_all_right &= all(rights)
    sys.exit(0 if are_all_right else 1)


if __name__ == "__main__":
    main()
