import threading
from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from tffit.replay import ReplayBuffer


def test_stalled_source_replays_only_the_most_recent_batches():
    is_drained, may_end = threading.Event(), threading.Event()

    def generate_batches():
        yield from np.arange(3.0)[:, None]
        is_drained.set()
        may_end.wait()

    with closing(ReplayBuffer(generate_batches(), capacity=2)) as buffer:
        values = [int(next(buffer)[0])]
        assert is_drained.wait(60)
        values += [int(batch[0]) for batch in islice(buffer, 50)]
        may_end.set()
    assert values[:3] == [0, 1, 2] and set(values[3:]) == {1, 2} and buffer.fresh_batch_count == 3


def test_source_error_reaches_the_consumer():
    def generate_batches():
        yield np.zeros(1)
        raise ValueError("simulator failed")

    buffer = ReplayBuffer(generate_batches(), capacity=2)
    buffer.close()
    with pytest.raises(ValueError, match="simulator failed"):
        next(buffer)
