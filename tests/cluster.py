"""A Kafka cluster for tests and benchmarks: several KRaft nodes on loopback, each a broker and a controller."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from broker import Broker, ServerContext, find_free_ports


class Cluster(ServerContext):
    """Nodes that replicate every partition. `nodes` maps each node id, from 1, to its `Broker`.

    A node's `stop`, `kill`, `suspend_process` and `start` affect that node alone. Its `start` blocks until a
    majority of the nodes is running.
    """

    def __init__(
        self, directory: Path, node_count: int = 3, properties: Mapping[str, object] | None = None
    ) -> None:
        """Write each node's configuration file.

        Args:
            directory: Parent of the nodes' directories.
            node_count: Number of nodes, and the default replication factor.
            properties: Broker properties that override the defaults on every node.
        """
        ports = find_free_ports(2 * node_count)
        node_ports = dict(enumerate(zip(ports[::2], ports[1::2]), 1))
        majority = node_count // 2 + 1
        shared_properties = {
            "controller.quorum.voters": ",".join(
                f"{node_id}@127.0.0.1:{port}" for node_id, (_, port) in node_ports.items()
            ),
            "default.replication.factor": node_count,
            "offsets.topic.replication.factor": node_count,
            "transaction.state.log.replication.factor": node_count,
            "min.insync.replicas": majority,
            "transaction.state.log.min.isr": majority,
            **(properties or {}),
        }
        self.nodes = {
            node_id: Broker(
                Path(directory) / f"node-{node_id}",
                {"node.id": node_id, **shared_properties},
                port,
                controller_port=controller_port,
                heap_mib=512,
            )
            for node_id, (port, controller_port) in node_ports.items()
        }
        self.bootstrap = ",".join(node.bootstrap for node in self.nodes.values())

    def start(self) -> None:
        """Start the stopped nodes concurrently, and block until all accept requests."""
        with ThreadPoolExecutor(len(self.nodes)) as executor:
            list(executor.map(Broker.start, self.nodes.values()))

    def kill(self) -> None:
        for node in self.nodes.values():
            node.kill()
