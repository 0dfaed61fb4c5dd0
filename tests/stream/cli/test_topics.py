"""`disable` and `enable` validate the system name, against a real broker."""

from deployment_fixture import DeploymentFixture
from helpers import make_answer, write_lines

from consense.stream.engine import journal
from consense.stream.kafka.client.types import Connection
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.topics import Topics


def test_unknown_system_is_rejected(broker, prefix, tmp_path):
    fixture = DeploymentFixture(broker, prefix, tmp_path)
    deployment = Deployment(Connection(broker.bootstrap), prefix, Topics.from_prefix(prefix))
    answers = [
        make_answer("Rome", "north_1", meta={"system": "nroth_1"}),
        make_answer("Oslo", "south", entity="f"),
    ]
    fixture.run_command("replay", write_lines(tmp_path / "answers", answers), "--partitions", 2)
    fixture.run_until_idle("--frozen", "--partitions", 2)
    # Version 0.1.0 accepted any name.
    deployment.broadcast_record(journal.SetSystemEnabled("legacy", False))

    for command in "disable", "enable":
        assert "did you mean 'north_1'?" in fixture.run_command(command, "nroth_1", status=1).stderr
    assert "no answer from the system 'legacy'" in fixture.run_command("disable", "legacy", status=1).stderr
    fixture.run_command("enable", "legacy")
    fixture.run_command("disable", "south")

    assert {
        (record.system, record.enabled)
        for fetched in deployment.read_compacted_topic(deployment.topics.journal)
        for record in map(journal.decode_record, fetched.values)
        if isinstance(record, journal.SetSystemEnabled)
    } == {("legacy", False), ("legacy", True), ("south", False)}
