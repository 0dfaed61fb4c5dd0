"""Reads partition leaders and in-sync replicas with kcat."""

import json
import subprocess


def fetch_partitions(node):
    """Return the partitions of each topic as `node` reports them, or {} if it does not respond."""
    kcat = subprocess.run(["kcat", "-L", "-J", "-b", node.bootstrap], capture_output=True, timeout=60)
    topics = [] if kcat.returncode else json.loads(kcat.stdout)["topics"]
    return {topic["topic"]: topic["partitions"] for topic in topics}


def is_fully_replicated(cluster):
    """Return whether every node reports every replica as in sync."""
    return all(
        topics
        and all(
            len(partition["isrs"]) == len(partition["replicas"])
            for partitions in topics.values()
            for partition in partitions
        )
        for topics in map(fetch_partitions, cluster.nodes.values())
    )
