"""The settings under which a topic retains its records, and their enforcement."""

import logging
from collections.abc import Mapping

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.admin import MIN_ISR, SAFE_REPLICATION_FACTOR, UNCLEAN_ELECTION, Admin
from consense.stream.kafka.client.errors import BrokerError

log = logging.getLogger(__name__)

_NO_EXPIRY = {"retention.ms": "-1", "retention.bytes": "-1"}
INFINITE_RETENTION = {"cleanup.policy": "delete", **_NO_EXPIRY}
JOURNAL_CONFIG = {**INFINITE_RETENTION, "message.timestamp.type": "LogAppendTime"}
VERDICT_CONFIG = {"cleanup.policy": "compact"}
_DAY_MS = 86_400_000
# A new topic's settings that bound how long the broker's files keep deleted records. They are not enforced.
JOURNAL_PURGE_CONFIG = {"segment.ms": str(_DAY_MS), "segment.bytes": str(64 << 20)}
VERDICT_PURGE_CONFIG = {"max.compaction.lag.ms": str(7 * _DAY_MS)}


def enforce_topic_config(
    admin: Admin, name: str, required_config: Mapping[str, str], replica_count: int, *, is_owned: bool
) -> None:
    """Check the settings of the topic `name`, and correct the unsafe ones if `is_owned`.

    Args:
        admin: The connection to use.
        name: The topic's name.
        required_config: The settings of the topic's role. Replication settings are added to them.
        replica_count: The topic's replication factor.
        is_owned: Whether the topic belongs to this deployment alone.

    Raises:
        ConsenseError: A setting is unsafe and was not corrected. The message has the command that corrects it.
    """
    config = admin.fetch_topic_config(name, {*required_config, *_NO_EXPIRY, UNCLEAN_ELECTION, MIN_ISR})
    corrections = {key: value for key, value in required_config.items() if config[key] != value}
    if required_config == VERDICT_CONFIG and _NO_EXPIRY.items() <= config.items():
        corrections.clear()
    if replica_count > 1 and config.get(UNCLEAN_ELECTION) == "true":
        corrections[UNCLEAN_ELECTION] = "false"
    if replica_count >= SAFE_REPLICATION_FACTOR and config.get(MIN_ISR) == "1":
        corrections[MIN_ISR] = "2"
    if not corrections:
        return
    unsafe = ", ".join(f"{key}={config[key]}" for key in corrections)
    safe = ",".join(f"{key}={value}" for key, value in corrections.items())
    cause = "consense alters only topics with their default name"
    if is_owned:
        try:
            admin.alter_topic_config(name, corrections)
        except BrokerError:
            raise
        except ConsenseError as error:
            cause = str(error)
        else:
            log.warning("the topic %s had unsafe settings (%s); set %s", name, unsafe, safe)
            return
    raise ConsenseError(
        f"the topic {name} has unsafe settings ({unsafe}), and {cause}; run: kafka-configs.sh "
        f"--bootstrap-server BROKER --alter --entity-type topics --entity-name {name} --add-config {safe}"
    )
