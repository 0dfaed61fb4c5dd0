"""A producer on librdkafka, the library that kcat uses. kcat itself cannot set record timestamps."""

from ctypes import CDLL, c_int64, c_size_t, c_void_p, create_string_buffer
from ctypes.util import find_library

# Values of rd_kafka_vtype_t, rd_kafka_type_t and RD_KAFKA_MSG_F_COPY in rdkafka.h.
_END, _TOPIC, _VALUE, _KEY, _FLAGS, _TIMESTAMP = 0, 1, 4, 5, 7, 8
_PRODUCER_TYPE = 0
_COPY_FLAG = 2


class Producer:
    def __init__(self, properties):
        self._library = library = CDLL(find_library("rdkafka"))
        library.rd_kafka_conf_new.restype = library.rd_kafka_new.restype = c_void_p
        config, error = c_void_p(library.rd_kafka_conf_new()), create_string_buffer(512)
        error_arguments = error, c_size_t(len(error))
        for name, value in properties.items():
            status = library.rd_kafka_conf_set(config, name.encode(), str(value).encode(), *error_arguments)
            assert not status, error.value
        self._handle = c_void_p(library.rd_kafka_new(_PRODUCER_TYPE, config, *error_arguments))
        assert self._handle, error.value

    def send_record(self, topic, key, value, timestamp_ms):
        """Enqueue a record without blocking. `key` may be None."""
        error_code = self._library.rd_kafka_producev(
            self._handle,
            *(_TOPIC, topic.encode()),
            *(_KEY, key, c_size_t(len(key or b""))),
            *(_VALUE, value, c_size_t(len(value))),
            *(_TIMESTAMP, c_int64(timestamp_ms)),
            *(_FLAGS, _COPY_FLAG),
            _END,
        )
        assert not error_code, f"rd_kafka_producev returned error code {error_code}"

    def count_pending_records(self):
        self._library.rd_kafka_poll(self._handle, 0)
        return self._library.rd_kafka_outq_len(self._handle)

    def close(self):
        self._library.rd_kafka_destroy(self._handle)
