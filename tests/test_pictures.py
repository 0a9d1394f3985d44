import numpy as np
import pytest

from jointgaze_engines import pictures, spec


def centroid(image):
    weights = image[..., 0].astype(float) * (image[..., 2] < 100)
    rows, columns = np.indices(weights.shape) + 0.5
    return (columns * weights).sum() / weights.sum(), (rows * weights).sum() / weights.sum()


@pytest.mark.parametrize("span", [40, 80, 190, 500])
def test_a_crop_is_centred_at_every_scale(span):
    image = np.zeros((721, 1283, 3), np.uint8)
    reach = span // 8
    image[300 - reach : 300 + reach, 600 - reach : 600 + reach, 0] = 255
    crop = pictures.Pyramid(image).crop(600, 300, span, 80)
    assert centroid(crop) == pytest.approx((40, 40), abs=0.15)


def test_a_crop_turns_anticlockwise():
    image = np.zeros((200, 200, 3), np.uint8)
    image[98:102, 128:132, 0] = 255  # to the right of the centre
    crop = pictures.Pyramid(image).crop(100, 100, 80, 80, np.pi / 2)
    assert centroid(crop) == pytest.approx((40, 10), abs=0.2)


def test_shrinking_does_not_alias():
    stripes = np.tile(np.array([0, 0, 255], np.uint8)[None, :, None], (900, 600, 3))
    small = pictures.Pyramid(stripes).resized(200, 100)
    assert small.mean() == pytest.approx(85, abs=2)
    assert small.std() < stripes.std() / 10


@pytest.mark.parametrize("size", [(1, 1), (1280, 720), (720, 1280), (10_000, 20), (7680, 4320)])
@pytest.mark.parametrize("pixels", [spec.FAST.room_pixels, spec.ACCURATE.sports_pixels])
def test_detector_sizes_stay_within_the_engines_range(size, pixels):
    least, most = spec.DETECTOR_SIDES
    assert all(least <= s <= most and s % 32 == 0 for s in pictures.detector_size(*size, pixels))


def test_boxes_and_circles_are_inverse():
    circles = np.array([[300, 200, 80], [50, 400, 20]], np.float32)
    boxes = pictures.head_boxes(circles, 640, 480)
    np.testing.assert_allclose(pictures.head_circles(boxes, 640, 480), circles, rtol=1e-5)
