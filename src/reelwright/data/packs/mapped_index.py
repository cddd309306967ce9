"""Memory-maps a pack's index in a way that does not let a process grow to its size."""

import mmap

import pyarrow as pa

_SMALL_BYTES = 32 * 2**20
_VIDEOS_BETWEEN_RELEASES = 16


class MappedIndex:
    """Maps an index, and releases its pages from time to time.

    A row lies in some forty buffers, and the system maps 64 kB or more around each place that is touched. Those pages
    are shared and can be reclaimed, but they count as the process's memory, and schedulers kill by that.
    """

    def __init__(self, path: str) -> None:
        self._videos = 0
        self._map = None
        with pa.memory_map(path) as file:
            if file.size() <= _SMALL_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
                self.table = pa.ipc.open_file(file).read_all()  # this holds no open file
                return
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.table = pa.ipc.open_file(pa.py_buffer(self._map)).read_all()

    def release(self) -> None:
        """Drop the pages from this process. They stay in the system's cache, and every view stays valid."""
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)

    def count_read(self) -> None:
        self._videos += 1
        if self._videos % _VIDEOS_BETWEEN_RELEASES == 0:
            self.release()
