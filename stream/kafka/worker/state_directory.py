"""A worker's state directory: its id, and one store for each journal partition that it has been assigned."""

import fcntl
import os
import socket
import uuid
from pathlib import Path

from consense.core.errors import ConsenseError


class StateDirectory:
    """An exclusive lock on the directory `path`, so that no two workers share a transactional id or a store.

    Attributes:
        id: The worker's UUID, which persists across restarts. A copy of the directory has another one.

    Raises:
        ConsenseError: If the directory is locked or cannot be written.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # The stores contain every answer, so only the owner has access.
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._id_file = (path / "worker-id").open("a+", errors="replace")
            fcntl.flock(self._id_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._id_file.seek(0)
            try:
                self.id = str(uuid.UUID(self._id_file.read().strip()))
            except ValueError:
                self.id = str(uuid.uuid4())
                self._id_file.truncate(0)
                print(self.id, file=self._id_file, flush=True)
            location = f"{socket.gethostname()} {path.resolve()} {os.fstat(self._id_file.fileno()).st_ino}"
            self.id = str(uuid.uuid5(uuid.UUID(self.id), ascii(location)))
        except BlockingIOError:
            self._id_file.close()
            raise ConsenseError(
                f"{path}: another worker is using it; give each worker a separate --state-dir"
            ) from None
        except OSError as error:
            raise ConsenseError(f"{path}: cannot use the state directory: {error.strerror}") from None

    def get_store_path(self, partition_index: int) -> Path:
        """Return the path of the store for the journal partition `partition_index`."""
        return self.path / f"journal-{partition_index}.sqlite"

    def close(self) -> None:
        """Release the lock."""
        self._id_file.close()
