import itertools
from concurrent.futures import Future

from jointgaze.capture.frame import Frame
from jointgaze.perception.scenery import Scenery


class Later:
    """An executor that works only when told to."""

    def submit(self, job):
        self.job, self.future = job, Future()
        return self.future

    def finish(self):
        self.future.set_result(self.job())


def test_a_file_renews_its_features_on_a_fixed_schedule():
    scenery, make = Scenery(0.5), itertools.count().__next__
    used = [scenery.update(Frame("a", i, i / 4, None), make, Later()) for i in range(6)]
    assert used == [0, 0, 1, 1, 2, 2]


def test_a_live_frame_does_not_wait_unless_the_features_are_long_stale():
    background = Later()
    scenery, make = Scenery(0.5), itertools.count().__next__

    def at(time):
        return scenery.update(Frame("a", 0, time, None, captured_at=1.0), make, background)

    assert [at(0), at(0.5), at(0.6)] == [0, 0, 0]
    background.finish()
    assert [at(0.7), at(5)] == [1, 2]
