import io

from mxhist import SummaryWriter, make_image_grid

import mxnet as mx
import numpy as np
import pytest
from PIL import Image

from support.events import raw_values

PIXELS = np.random.RandomState(0).randint(256, size=(2, 4, 5, 6)).astype(np.uint8)


@pytest.fixture
def drawn(tmp_path):
    """Log an image, and return its pixels as CHW."""

    def log(image, **options):
        SummaryWriter(tmp_path).add_image("i", image, **options)
        encoded = raw_values(tmp_path)[-1].image.encoded_image_string
        return np.asarray(Image.open(io.BytesIO(encoded))).transpose(2, 0, 1)

    return log


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_channels_first_or_last_draw_the_same(drawn, channels):
    batch = PIXELS[:, :channels]
    expected = np.broadcast_to(batch, (2, max(channels, 3), 5, 6))
    for image in (batch[0], batch[0].transpose(1, 2, 0)):
        np.testing.assert_array_equal(drawn(image), expected[0])
    for images in (batch, mx.nd.array(batch.transpose(0, 2, 3, 1), dtype="uint8")):
        np.testing.assert_array_equal(drawn(images)[:, 2:7, 10:16], expected[1])


def test_an_ambiguous_shape_is_channels_first_unless_dataformats_says(drawn):
    image = PIXELS[0, :3, :, :3]
    np.testing.assert_array_equal(drawn(image), image)
    np.testing.assert_array_equal(drawn(image, dataformats="HWC"), image.transpose(2, 0, 1))
    assert drawn(image, dataformats="NHW").shape == (3, 9, 17)
    with pytest.raises(ValueError, match="does not describe"):
        drawn(image, dataformats="NCHW")


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0, 0.5, 1], "float16", [0, 127, 255]),
        ([-0.2, 0, 0.2], "float32", [0, 127, 255]),
        ([0, 100, 200], "float64", [0, 100, 200]),
        ([0, 1, 200], "int64", [0, 1, 200]),
        ([0, 500, 1000], "int32", [0, 127, 255]),
        ([0, 1, 1], "bool", [0, 255, 255]),
        ([np.nan, 0, 1], "float32", [0, 0, 255]),
        ([-1, -1, -1], "float32", [128] * 3),
    ],
)
def test_any_dtype_and_range(drawn, values, dtype, expected):
    assert drawn(np.array([values], dtype))[0, 0].tolist() == expected


def test_a_bank_of_filters_is_drawn_one_tile_each(drawn):
    filters = np.random.RandomState(0).normal(size=(2, 8, 3, 3))
    picture = drawn(filters)
    assert picture.shape == (3, 2 * 5 + 2, 8 * 5 + 2)
    stretched = (filters - filters.min()) / np.ptp(filters) * 255
    np.testing.assert_allclose(picture[0, 7:10, 2:5], stretched[1, 0], atol=1)


def test_grids_are_of_the_inputs_kind_and_can_be_square():
    images = [mx.nd.full((4, 4), number) for number in range(5)]
    grid = make_image_grid(images, nrow=3, padding=0, pad_value=9, square_image=True)
    assert grid.asnumpy()[0, ::4, ::4].tolist() == [[0, 1, 2], [3, 4, 9], [9, 9, 9]]
    constant = np.ones((1, 3, 2, 2))
    assert make_image_grid(constant, normalize=True).tolist() == np.zeros((3, 2, 2)).tolist()
    assert constant.min() == 1


def test_a_range_clips_at_both_ends():
    grid = make_image_grid(np.array([[-5.0, 1, 9]]), normalize=True, norm_range=(0, 4))
    assert grid[0].tolist() == [[0, 0.25, 1]]
