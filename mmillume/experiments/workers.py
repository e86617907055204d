"""Worker processes that cannot outlive the one that started them. This imports no torch."""

import multiprocessing.connection
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from mmillume.ops.heap import keep_freed_memory


@contextmanager
def worker_pool(workers: int) -> Iterator[ProcessPoolExecutor]:
    """Workers that end with the block or with this process, however it ends."""
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    with ProcessPoolExecutor(workers, context, _start_worker, (reader,)) as pool:
        try:
            yield pool
        except BaseException:
            writer.close()
            raise


def _start_worker(lifeline: Any) -> None:
    def end_with_it() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)  # checkpoints are whole or absent, so the job can be resumed

    keep_freed_memory()
    threading.Thread(target=end_with_it, daemon=True).start()
