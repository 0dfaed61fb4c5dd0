"""Kafka clients for exactly-once processing. No other package imports kafka-python."""
