"""Windows, storage, Kafka, files and the command line, around `consense.core`."""
