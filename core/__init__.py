"""Pure logic: no Kafka, clock, logging or metrics."""
