"""How much of a disk a task has taken. Without quotas the kernel does not say, so it is inferred.

A task has taken no more than it has written, and no more than has appeared in the places where it
writes. Its own folders, and the files that it was seen to have open, are surely its own. Other new
files may be those of a neighbour with the same working folder, so they count for less, and not at
all if it is seen to write over its files or to delete them.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from .disk import StoredFile
from .writes import Writing

Scan = Callable[[Iterable[str], float, float], dict[int, StoredFile]]
"""`changed_files` on one disk, with the task's rights."""
_MOST_FOLDERS = 64
_DOUBT = 2 / 3
"""So a task that is surely at fault goes before any that may be."""


class Traces:
    """What one task has left on one disk since `begin`."""

    def __init__(
        self, weigh: Callable[[], Writing], scan: Scan, own: Sequence[str], shared: Collection[str]
    ) -> None:
        """`own` and `shared` are the folders on that disk in which it is likely to write."""
        self._weigh, self._scan, self._own, self._shared = weigh, scan, own, {*shared}
        self._latest, self._since = Writing({}, 0), 0.0
        self.written = self.written_in_all = 0
        """The bytes that it has written since `begin`, and since its start."""
        self._before: dict[int, int] = {}
        """By inode, the sizes of its open files at `begin`."""
        self._seen: dict[str, tuple[int, int]] = {}
        """By path, the inode and the size of each file when it was last seen open."""
        self._overwritten = 0
        """The bytes of those that it was then seen to start afresh."""

    def begin(self) -> None:
        self.update()
        self._before = {inode: file.size for inode, file in self._latest.files.items()}
        self._since, self._seen = time.time(), {}
        self.written = self._overwritten = 0

    def update(self) -> bool:
        """Look at its processes, and say whether they have written since the last time."""
        earlier, self._latest = self._latest, self._weigh()
        more = max(0, self._latest.total - earlier.total)  # an orphan takes its count along
        self.written, self.written_in_all = self.written + more, self.written_in_all + more
        for inode, (path, size) in self._latest.files.items():
            old_inode, old_size = self._seen.get(path, (inode, 0))
            self._overwritten += old_size * (old_inode != inode or old_size > size)
            self._seen[path] = inode, size
            if len(self._shared) < _MOST_FOLDERS:
                self._shared.add(os.path.dirname(path))
        return more > 0

    def taken(self, lost: int, seconds: float) -> tuple[float, str]:
        """Search for about so long. Give its part of the bytes `lost`, and where that is."""
        deadline = time.monotonic() + seconds
        own = self._scan(self._own, self._since, seconds) | self._latest.files
        others = self._scan(self._shared, self._since, seconds)
        seen, has_found_all = dict(self._seen.values()), time.monotonic() < deadline
        own |= {inode: others[inode] for inode in others.keys() & seen.keys() - own.keys()}
        added = {inode: max(0, e.size - self._before.get(inode, 0)) for inode, e in own.items()}
        deleted = sum(size for inode, size in seen.items() if inode not in own) * has_found_all
        reuses_room = self._overwritten + deleted > sum(seen.values()) - deleted
        unclaimed = [] if reuses_room else [e for inode, e in others.items() if inode not in own]
        sure, doubtful = sum(added.values()), min(lost, sum(each.size for each in unclaimed))
        place = _place_of(unclaimed if doubtful > sure else [*own.values()])
        return min(self.written, sure + _DOUBT * min(self.written, doubtful)), place


def _place_of(files: Sequence[StoredFile]) -> str:
    """Name the one file that is most of these, or else the folder that has the most."""
    places, total = Counter[str](), sum(each.size for each in files)
    for path, size in files:
        places[path if 2 * size > total else os.path.dirname(path)] += size
    return max(places, key=places.__getitem__, default="")
