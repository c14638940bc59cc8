import os
import signal
from multiprocessing.connection import Connection

import pytest

from shards.common.workers import process_pool
from shards.errors import FacetrainError


def die_while_answering():
    def send_half(connection, data):
        os.write(connection.fileno(), data[: len(data) // 2])
        os.kill(os.getpid(), signal.SIGKILL)

    Connection._send = send_half
    return bytes(1000)


def test_a_worker_that_is_killed_in_the_middle_of_its_answer_leaves_nobody_waiting():
    with pytest.raises(FacetrainError, match="worker process died"), process_pool(2) as pool:
        pool.submit(die_while_answering).result(timeout=60)
