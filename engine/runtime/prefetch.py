"""Overlap reading with computing."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Condition, get_ident


def prefetch[A, B](work: Callable[[A], B], items: Iterable[A], workers: int = 1) -> Generator[B]:
    """Yield `work(item)` in order, from threads that run only a little ahead of the caller."""
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Readers:
    """The threads that are reading a file. After an error or a cancel, some may still be."""

    def __init__(self) -> None:
        self._change = Condition()
        self._threads: set[int] = set()
        self._closed = False

    @contextmanager
    def admitted(self) -> Iterator[None]:
        with self._change:
            if self._closed:
                raise ValueError("The file is closed.")
            self._threads.add(get_ident())
        try:
            yield
        finally:
            with self._change:
                self._threads.discard(get_ident())
                self._change.notify_all()

    def close(self) -> None:
        """Admit no more, and wait until the other threads have left."""
        with self._change:
            self._closed = True
            self._change.wait_for(lambda: self._threads <= {get_ident()})
