"""Where a daemon's log goes, and whether as text or as one JSON object to a line."""

import json
import logging
import logging.handlers
from datetime import UTC, datetime
from pathlib import Path

_FILE_BYTES = 20 * 2**20


def configure(log_file: Path | None, log_format: str) -> None:
    handler: logging.Handler = logging.StreamHandler()
    if log_file:
        handler = logging.handlers.RotatingFileHandler(
            log_file, maxBytes=_FILE_BYTES, backupCount=3, encoding="utf-8"
        )
    if log_format == "json":
        handler.setFormatter(JsonFormatter())
        logging.captureWarnings(True)
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
    logging.raiseExceptions = False  # a full disk is no reason to stop
    logging.getLogger("pika").setLevel(logging.CRITICAL)  # its failures are reported in our words


class JsonFormatter(logging.Formatter):
    """Adds the keys of `extra={"fields": ...}` that have a value."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps({k: v for k, v in entry.items() if v is not None}, default=str)
