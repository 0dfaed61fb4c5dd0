"""A worker's metrics, health checks, HTTP endpoints and logging."""
