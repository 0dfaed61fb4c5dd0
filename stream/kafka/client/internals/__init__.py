"""Every use of a private kafka-python name. Check this package when upgrading kafka-python.

kafka-python 3.0.13 has nine defects that affect exactly-once processing or availability. Each workaround is
marked `defect N` in the `client` package and has a test.

1. A commit succeeds after a record expired undelivered. Every batch result is checked before the commit.
2. The next transaction commits an aborted transaction's offsets. A producer closes on its first error.
3. The group generation can be -1, which brokers do not fence, or can change between polls. A commit uses
   the `Membership` recorded by the last poll.
4. A partition that is reassigned to the same consumer keeps its old position. After a rebalance, nothing is
   fetched until `seek` has been called for every assigned partition.
5. A join that completes between two polls is discarded. The join runs as a separate task with no timeout.
6. Commit, abort and send-offsets can block indefinitely. Every wait uses `ClusterConnection.wait_until`.
7. An empty control batch, which compaction can produce, raises an exception. `BatchReader` replaces the
   library's decoder.
8. The sender discards a transactional request if it cannot connect to the coordinator. `NetworkClient`
   reports the coordinator as not ready, which makes the sender retry.
9. If a position advances while it is validated after a leader change, the response is discarded, and the
   partition is not fetched until the request timeout. The validation is repeated after the retry backoff.
"""
