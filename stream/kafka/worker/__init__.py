"""The Kafka worker: input routing, one task per journal partition, and transactional output."""
