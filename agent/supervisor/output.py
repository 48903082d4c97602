"""A task's output on disk. A stream is a row of files, each named by the offset of its start."""

import os
from contextlib import suppress

LOGS = "logs"


def log_files(stem: str) -> list[int]:
    """List the offsets at which a stream's files start. `stem` is their path without that."""
    folder, name = os.path.split(stem)
    try:
        parts = [each.rpartition(".") for each in os.listdir(folder)]
    except FileNotFoundError:
        return []
    return sorted(int(end) for start, _, end in parts if start == name and end.isdecimal())


class LogWriter:
    """Appends to a stream, and deletes its oldest files. With no output it makes no file."""

    def __init__(self, stem: str, files: int, size: int, owner: tuple[int, int]) -> None:
        self._stem, self._most, self._size, self._owner = stem, files, size, owner
        self._file: int | None = None
        self._room = 0
        self.trouble = ""
        """Why some output was lost, if any was."""

    def write(self, data: bytes) -> None:
        """Keep what can be kept. The task is never held up by a disk that is full."""
        try:
            while data:
                if self._file is None or self._room <= 0:
                    self._file = self._open_next()
                written = os.write(self._file, data[: self._room])
                data, self._room = data[written:], self._room - written
        except OSError as error:
            self.trouble = f"some of its output was lost: {error.strerror}"

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _open_next(self) -> int:
        """Open the newest file, or a further one if that is full."""
        self.close()
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(self._stem), 0o711)
        starts = log_files(self._stem)
        used = os.stat(f"{self._stem}.{starts[-1]}").st_size if starts else 0
        if not starts or used >= self._size:
            starts, used = [*starts, starts[-1] + used if starts else 0], 0
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        file, self._room = os.open(f"{self._stem}.{starts[-1]}", flags, 0o600), self._size - used
        with suppress(OSError):
            os.fchown(file, *self._owner)
            for each in starts[: -self._most]:
                os.unlink(f"{self._stem}.{each}")
        return file
