"""The deterministic state machine that turns journal records into verdicts. It does not use Kafka."""
