"""The real parts of the stand-in: a ZooKeeper, and engines that are configured as a cluster's."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from tests.support import wait_until, write_files
from workbench import embedded
from workbench.clickhouse import Warehouse

ZOOKEEPER = Path("/usr/share/java/zookeeper.jar")  # where Debian's package puts it
_SHARD = "<shard><replica><host>127.0.0.1</host><port>{port}</port></replica></shard>"
# A shard at the engine's own TCP port is read in the same process, so nothing need listen there.
_CONFIG = f"""<clickhouse>
    <tcp_port>{{port}}</tcp_port>
    <remote_servers><team>{_SHARD * 2}</team><single>{_SHARD}</single></remote_servers>
    {{more}}
</clickhouse>"""
# Many servers name the default path after the table, which a swap of tables then collides with.
_REPLICA = """
    <zookeeper><node><host>127.0.0.1</host><port>{keeper}</port></node></zookeeper>
    <macros><shard>{shard}</shard><replica>a</replica></macros>
    <default_replica_path>/clickhouse/tables/{{shard}}/{{database}}/{{table}}</default_replica_path>
"""


@contextmanager
def zookeeper(directory):
    """Yields its port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"dataDir": directory, "clientPortAddress": "127.0.0.1", "clientPort": port}
    settings |= {"admin.enableServer": "false", "forceSync": "no", "maxSessionTimeout": 600_000}
    write_files(directory, {"zoo.cfg": "\n".join(f"{k}={v}" for k, v in settings.items())})
    java = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", ZOOKEEPER]
    main = "org.apache.zookeeper.server.ZooKeeperServerMain"

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [*java, main, directory / "zoo.cfg"], stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(listens)
            yield port
        finally:
            server.kill()


@contextmanager
def engine(directory, keeper=None, shard=None):
    """An embedded warehouse that knows the clusters `team`, of two shards, and `single`."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        more = _REPLICA.format(keeper=keeper, shard=shard) if keeper else ""
        config = _CONFIG.format(port=unheard.getsockname()[1], more=more)
        write_files(directory, {".workbench/engine.d/cluster.xml": config})
        (directory / ".workbench").chmod(0o700)
        try:
            output = asdict(embedded.ensure_running(directory))
            yield Warehouse(lambda: output)
        finally:
            if keeper and (running := embedded.get_status(directory)):
                os.kill(running.pid, signal.SIGKILL)  # with Replicated tables, chDB never closes
            embedded.stop_server(directory)
