"""Configures a worker's log on standard error, as text or as JSON Lines."""

import logging
import sys
import threading
from datetime import UTC, datetime

import msgspec


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": super().format(record).encode(errors="replace").decode(),
        }
        return msgspec.json.encode(event).decode()


def _log_uncaught_exception(event: threading.ExceptHookArgs | sys.UnraisableHookArgs) -> None:
    logging.error("uncaught %s", event.exc_type.__name__, exc_info=event.exc_value)


def configure_logging(log_format: str, level: str) -> None:
    """Configure the root logger, and redirect warnings and uncaught exceptions of threads to it.

    Args:
        log_format: "text" or "json".
        level: The minimum level's name, in any case.
    """
    handler = logging.StreamHandler()
    text_formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text_formatter)
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    threading.excepthook = sys.unraisablehook = _log_uncaught_exception
    # kafka-python logs every retry, and may log its settings. Its significant errors are raised as exceptions.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)
