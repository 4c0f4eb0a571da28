import gc
import threading

import pytest

from pinqpy.cached import attributes, cached_property, copied


class Shared:
    def __init__(self):
        self.rows = [1]

    @cached_property
    def total(self):
        return sum(self.rows)


@pytest.mark.parametrize("use", [lambda shared: shared.total, attributes, copied])
def test_a_thread_that_runs_during_a_collection_gets_the_same_attributes(use):
    """For each collection in turn that the first use can start, another thread uses the object in the middle of it."""

    def other():
        use(shared)
        seen.append(vars(shared))

    def interrupt(phase, _):
        if phase == "start" and waits and not waits.pop():
            thread.start()
            thread.join(0.05)

    thresholds, interrupted = gc.get_threshold(), 0
    for turn in range(6):
        shared, seen, thread, waits = Shared(), [], threading.Thread(target=other), []
        gc.callbacks.append(interrupt)
        spares = [{} for _ in range(200)]  # a dictionary that Python has to spare would start no collection
        try:
            gc.set_threshold(1)
            waits += range(turn + 1)
            use(shared)
        finally:
            gc.callbacks.remove(interrupt)
            gc.set_threshold(*thresholds)
        del spares
        if thread.ident:
            thread.join()
            interrupted += 1
            assert seen[0] is vars(shared)
    assert interrupted
