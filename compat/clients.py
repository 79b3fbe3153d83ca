"""Each of the nine clients has a function that produces, and one that consumes in a group."""

import fcntl
import subprocess
from functools import partial

from tests.support.clients import CLIENTS
from tests.support.group_clients import GROUP_CLIENTS
from tests.support.programs import CHECKOUT, require_program

HERE = CHECKOUT / "compat"


def build(client):
    binary = CHECKOUT / ".cache/go-client"
    binary.parent.mkdir(exist_ok=True)
    with binary.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if client == "kafkajs":
            install = [require_program("npm"), "install", "--no-package-lock", "--silent"]
            subprocess.run(install, cwd=HERE / "node", check=True)
            return [require_program("node"), HERE / "node/client.js"]
        subprocess.run([require_program("go"), "build", "-o", binary], cwd=HERE / "go", check=True)
        return [binary, client]


def produce(program, servers, topic, values):
    subprocess.run(
        [*program, "produce", servers, topic], input=b"\n".join(values), check=True, timeout=90
    )


def consume(program, servers, topic, group, count):
    command = [*program, "consume", servers, topic, group, str(count)]
    return subprocess.check_output(command, timeout=90).splitlines()


def client_functions(client):
    if client in CLIENTS:
        return CLIENTS[client], GROUP_CLIENTS[client]
    program = build(client)
    return partial(produce, program), partial(consume, program)


ALL = [*CLIENTS, "franz-go", "sarama", "kafka-go", "kafkajs"]
