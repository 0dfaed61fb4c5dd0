"""A short `make chaos`: one fault of each category, split between a frozen and a learning run."""

import pytest
from cluster import Cluster
from deployment_fixture import require_program

from chaos.disabled_safeguards import SAFEGUARD_PATCHES
from chaos.scenario import BROKER_PROPERTIES, run_scenario

SCENARIO_OPTIONS = {"answers": 8000, "seed": 1, "session_timeout_s": 1.5, "partitions": 3}


@pytest.fixture(scope="module")
def dedicated_broker(java, tmp_path_factory):
    require_program("kcat")
    with Cluster(tmp_path_factory.mktemp("broker"), 1, BROKER_PROPERTIES) as instance:
        yield instance


@pytest.mark.parametrize(
    ("run", "fault_types"),
    [
        (
            "frozen",
            ["kill-offsets-sent", "join", "erase-kill-in-snapshot", "kill-broker", "fill-disk", "leave"],
        ),
        (
            "learning",
            [
                "stale-store",
                "pause-before-commit",
                "truncate-store",
                "erase-kill-before-truncation",
                "delete-store",
                "kill-in-recovery",
            ],
        ),
    ],
)
def test_faults_cause_no_loss_or_duplication(dedicated_broker, tmp_path, run, fault_types):
    report = run_scenario(
        dedicated_broker, tmp_path / run, fault_types=fault_types, frozen=run == "frozen", **SCENARIO_OPTIONS
    )
    assert not report.violations, str(report)
    assert report.counts["verdicts"] > report.counts["keys"] > 400
    assert all(
        report.counts[name]
        for name in ("resends", "corrections", "retractions", "bad messages", "snapshots", "tombstones")
    )


def test_checker_detects_output_committed_before_offsets(dedicated_broker, tmp_path):
    _, fault_types = SAFEGUARD_PATCHES["output-first"]
    report = run_scenario(
        dedicated_broker,
        tmp_path / "broken",
        fault_types=fault_types,
        frozen=True,
        disabled_safeguard="output-first",
        **SCENARIO_OPTIONS,
    )
    assert {"revision repeated", "message in the journal repeated"} & report.violations.keys(), str(report)
