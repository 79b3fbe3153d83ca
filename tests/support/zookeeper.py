"""This module runs a real ZooKeeper server for a test."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.programs import free_ports, require, require_program, wait_until

JAR = Path(os.environ.get("ZOOKEEPER_JAR", "/usr/share/java/zookeeper.jar"))
TICK_MS = 500  # This tick allows session timeouts from 1 s to 10 s.


def server_command(main, data, settings):
    require("ZooKeeper", JAR.exists(), "install Debian's zookeeper, or set ZOOKEEPER_JAR")
    data.mkdir(parents=True, exist_ok=True)
    settings = {
        "tickTime": TICK_MS,
        "dataDir": data,
        "maxClientCnxns": 0,
        "admin.enableServer": "false",
        "preAllocSize": 1024,
    } | settings
    (data / "zoo.cfg").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    jvm = [require_program("java"), "-Xmx200m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    # The class path in Debian's jar lacks some of the libraries that TLS needs.
    path = ":".join(map(str, [JAR, *JAR.parent.glob("netty-*[a-z].jar")]))
    return [*jvm, "-cp", path, f"org.apache.zookeeper.server.{main}", str(data / "zoo.cfg")]


def tls_settings(key, authorities):
    return {
        "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
        "ssl.keyStore.location": key,
        "ssl.trustStore.location": authorities,
    }


def is_serving(host, port):
    with suppress(OSError), socket.create_connection((host, port), timeout=1) as probe:
        probe.sendall(b"srvr")
        return b"Mode:" in probe.makefile("rb").read()
    return False


class ZooKeeper:
    def __init__(self, data, authority=None):
        """With an authority, the server also has a TLS port that requires client certificates."""
        self._port, tls_port = free_ports(2)
        self.tls_address = f"127.0.0.1:{tls_port}"
        self.address = f"127.0.0.1:{self._port}"
        where = {"clientPortAddress": "127.0.0.1", "clientPort": self._port}
        if authority:
            where |= tls_settings(authority.issue("zookeeper"), authority.file)
            where |= {"secureClientPortAddress": "127.0.0.1", "secureClientPort": tls_port}
        self._command = server_command("ZooKeeperServerMain", data, where)
        self._log = data / "server.log"
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        wait_until(lambda: is_serving("127.0.0.1", self._port), "ZooKeeper to serve", 60)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def fresh_path(self):
        """Return a connect string that no other cluster uses."""
        return f"{self.address}/tests/{os.urandom(6).hex()}"
