import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from alexnet_jax.data.dataset import Examples
from alexnet_jax.data.images.decode import Framing, UnreadableImage, decode
from alexnet_jax.data.statistics import find_levels
from tests.making import picture

FRAMING = Framing(32)
COLOUR = np.array(picture(0, (32, 32)))
COLOUR[0, :2] = [[0] * 3, [255] * 3]
GREY = COLOUR[..., 1]


def deepened(pixels, white):
    return np.round(pixels / 255 * white).astype(np.uint16)


def tiff(values, **options):
    options.setdefault("photometric", "rgb" if values.ndim == 3 else "minisblack")
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def png(values, significant=None):
    if not significant:
        return cv2.imencode(".png", values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()
    (chunks := PngImagePlugin.PngInfo()).add(b"sBIT", bytes([significant]))
    Image.fromarray(values).save(buffer := io.BytesIO(), "PNG", pnginfo=chunks)
    return buffer.getvalue()


def pnm(values, maxval=65535):
    return b"P%d\n# A comment\n32 32\n%d\n" % (values.ndim + 3, maxval) + (
        values.astype(">u2").tobytes()
    )


def jpeg_2000(values, bits=16):
    """Pillow writes 16 bits. Values are stored around their middle, so fewer are a new header."""
    around_the_middle = Image.fromarray(values + np.uint16(2**15 - 2 ** (bits - 1)))
    around_the_middle.save(buffer := io.BytesIO(), "JPEG2000", no_jp2=True)
    return buffer.getvalue()[:42] + bytes([bits - 1]) + buffer.getvalue()[43:]


def assert_shows(content, expected, framing=FRAMING):
    assert np.abs(decode(content, framing) - np.atleast_3d(expected).astype(int)).max() <= 1


class Contents(list):
    def read(self, row):
        return self[row], 0


def framing_for(*contents):
    return Framing(32, levels=find_levels(Examples.of(Contents(contents), ["any"])))


@given(st.integers(9, 16), st.sampled_from([None, (0, 255), (0, 65535)]))
def test_the_range_that_a_file_declares_is_used_whatever_the_run(bits, levels):
    white, framing = 2**bits - 1, Framing(32, levels=levels)
    for pixels in (GREY, COLOUR):
        values, bands = deepened(pixels, white), pixels[0, 0].size
        assert_shows(pnm(values, white), pixels, framing)
        assert_shows(tiff(values, extratags=[(281, "H", bands, [white] * bands)]), pixels, framing)
    assert_shows(jpeg_2000(deepened(GREY, white), bits), GREY, framing)


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_pngs_significant_bits_may_lie_at_either_end(bits):
    values = deepened(GREY, 2**bits - 1)
    assert_shows(png(values, bits), GREY)
    assert_shows(png(values << (16 - bits), bits), GREY, Framing(32, levels=(0, 1023)))
    assert_shows(png(values // 128 << (16 - bits), bits), GREY // 128)  # Dark, and stays so.


def test_twelve_bits_packed_in_a_tiff():
    bits = np.unpackbits(deepened(GREY, 4095).astype(">u2").view(np.uint8)).reshape(-1, 16)
    content = tiff(np.resize(np.packbits(bits[:, 4:]).view("<u2"), (32, 32)), byteorder="<")
    sixteen, twelve = (struct.pack("<HHIH", 258, 3, 1, n) for n in (16, 12))
    assert_shows(content.replace(sixteen, twelve), GREY)


@given(st.sampled_from([8, 10, 12, 14, 16]), st.sampled_from([png, tiff, pnm]), st.booleans())
def test_otherwise_the_training_sets_depth_is_used_and_a_dim_picture_stays_dim(bits, save, grey):
    pixels = GREY if grey else COLOUR
    bright, dim = (save(deepened(p, 2**bits - 1)) for p in (pixels, pixels // 20))
    framing = framing_for(dim, bright, png(GREY), b"not a picture")
    assert framing.levels == (0, 2**bits - 1)
    assert_shows(bright, pixels, framing)
    assert_shows(dim, pixels // 20, framing)
    assert_shows(png(pixels), pixels, framing)


@pytest.mark.parametrize("white", [2**12 - 1, 2**32 - 1])
def test_so_it_is_for_whole_numbers_of_32_bits(white):
    content = tiff(np.round(GREY / 255 * white).astype(np.uint32))
    assert_shows(content, GREY, framing_for(content))


def test_files_of_eight_bits_or_with_a_range_of_their_own_set_no_depth():
    assert framing_for(png(GREY), tiff(COLOUR), pnm(deepened(GREY, 1023), 1023)).levels is None


def test_a_picture_deeper_than_the_training_set_is_refused_but_a_hot_pixel_is_clipped():
    twelve, values = Framing(32, levels=(0, 4095)), deepened(GREY, 4095)
    with pytest.raises(UnreadableImage, match="0 to 65535, but this run .* 0 to 4095"):
        decode(png(deepened(GREY, 65535)), twelve)
    values[0, 1] = 4096 * 3
    assert_shows(png(values), GREY, twelve)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_min_is_white_signed_and_float_tiffs(order, compression):
    def saved(values, **options):
        return tiff(values, byteorder=order, compression=compression, **options)

    assert_shows(saved(65535 - deepened(GREY, 65535), photometric="miniswhite"), GREY)
    assert_shows(saved((GREY.astype(int) - 128).astype(np.int8)), GREY)
    for pixels in (GREY, COLOUR):
        assert_shows(saved((pixels.astype(int) * 257 - 32768).astype(np.int16)), pixels)
        for dtype in (np.float32, np.float64):
            assert_shows(saved((pixels / 255).astype(dtype)), pixels)


@pytest.mark.parametrize(("black", "white"), [(0, 4095), (0, 32767), (-2048, 2047), (-1024, 4095)])
def test_signed_pixels_take_the_training_sets_range(black, white):
    content = tiff(deepened(GREY, white - black).astype(np.int16) + black)
    assert_shows(content, GREY, framing_for(content))


@pytest.mark.parametrize("values", [GREY * 1.0, GREY / 128 - 1, GREY * np.nan])
def test_floats_that_do_not_run_from_0_to_1_are_refused(values):
    with pytest.raises(UnreadableImage, match="read from 0 to 1"):
        decode(tiff(values.astype(np.float32)), FRAMING)


def test_deep_colour_may_be_turned_in_planes_or_partly_clear():
    values, twelve = deepened(COLOUR, 4095), Framing(32, levels=(0, 4095))
    assert_shows(tiff(np.rot90(values), extratags=[(274, "H", 1, 6)]), COLOUR, twelve)
    assert_shows(tiff(values.transpose(2, 0, 1), planarconfig="separate"), COLOUR, twelve)
    infrared = np.dstack([values, values[..., 0]])
    assert_shows(tiff(infrared, photometric="minisblack", planarconfig="contig"), COLOUR, twelve)
    with pytest.raises(UnreadableImage, match="its 6 bands"):
        decode(tiff(np.tile(values, 2), photometric="minisblack", planarconfig="contig"), twelve)
    alpha = np.where(GREY[..., None] > 128, 65535, 0).astype(np.uint16)
    content = tiff(np.dstack([values, alpha]), extrasamples=["unassalpha"])
    assert_shows(content, np.where(alpha, COLOUR, 255), twelve)


def test_a_run_of_the_first_release_sees_deep_files_as_it_learnt_them():
    old, values = Framing.from_json({"size": 32, "resize": "fast"}), deepened(GREY, 4095)
    declaring = tiff(values, photometric="miniswhite", extratags=[(281, "H", 1, 4095)])
    for content in (png(values), png(values, 12), declaring):
        np.testing.assert_array_equal(decode(content, old)[..., 0], values >> 8)
