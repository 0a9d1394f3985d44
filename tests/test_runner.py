import itertools
import threading

import pytest

from jointgaze.pipeline.runner import Runner


def running():
    return [t.name for t in threading.enumerate() if t.name.startswith("jointgaze-")]


def test_every_item_passes_every_stage_in_order():
    feeds = [(([name, i] for i in range(200)), 3) for name in "a"] + [(iter([["b", 0]]), 1)]
    stages = {"one": lambda item: item.append(1), "two": lambda item: item.append(2)}
    done = list(Runner(feeds, stages, threading.Event()).run())
    assert [item for item in done if item[0] == "a"] == [["a", i, 1, 2] for i in range(200)]
    assert ["b", 0, 1, 2] in done and not running()


def test_a_feed_never_runs_further_ahead_than_allowed():
    drawn = []
    feed = (drawn.append(i) or i for i in range(300))
    for item in Runner([(feed, 4)], {"idle": lambda _: None}, threading.Event()).run():
        assert len(drawn) - item <= 4


@pytest.mark.parametrize("culprit", ["feed", "first", "last"])
def test_an_error_anywhere_stops_every_thread_and_is_raised(culprit):
    def step(name):
        def check(item):
            if name == culprit and item == 20:
                raise ZeroDivisionError(name)
            return item

        return check

    feeds = [(map(step("feed"), itertools.count()), 4)]
    runner = Runner(feeds, {"first": step("first"), "last": step("last")}, threading.Event())
    with pytest.raises(ZeroDivisionError, match=culprit):
        list(runner.run())
    assert not running()


def test_a_reader_that_leaves_stops_every_thread():
    items = Runner([(itertools.count(), 4)], {"idle": lambda _: None}, threading.Event()).run()
    assert next(items) == 0
    items.close()
    assert not running()
