import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from alexnet_jax.data.images.decode import Framing, UnreadableImage, decode, is_image
from tests import making
from tests.making import picture

FRAMING = Framing(64)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def distance(a, b):
    return np.abs(np.float32(a) - np.float32(b)).mean()


def pillows_square(image):
    return ImageOps.fit(image.convert("RGB"), (64, 64), Image.Resampling.BILINEAR)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *[("RGB", kind, {}) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")],
        ("RGB", "JPEG2000", {}),
        ("RGB", "JPEG2000", {"no_jp2": True}),
        ("RGB", "JPEG", {"progressive": True}),
        *[(mode, "JPEG", {}) for mode in ("CMYK", "L")],
        *[(mode, "PNG", {}) for mode in ("P", "RGBA", "LA")],
        ("CMYK", "TIFF", {}),
    ],
)
def test_every_format_and_colour_mode_gives_the_same_picture(mode, kind, options):
    image = picture(0, (300, 200))
    stored = image.quantize() if mode == "P" else image.convert(mode)
    expected = pillows_square(image.convert("L") if "L" in mode else image)
    assert distance(decode(encoded(stored, kind, **options), FRAMING), expected) < 2.5


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    grey = np.asarray(picture(0, (64, 64)).convert("L"))
    deep = encoded(Image.fromarray(grey.astype(np.uint16) * 257), kind)
    np.testing.assert_array_equal(decode(deep, FRAMING), np.stack([grey] * 3, -1))


def test_clear_pixels_are_white_whatever_lies_under_them():
    assert (decode(encoded(Image.new("RGBA", (9, 9), (10, 200, 30, 0))), FRAMING) == 255).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "paper"), [("white", "black"), ("black", "white")])
def test_a_drawing_on_a_clear_background_can_be_seen(mode, ink, paper):
    clear, expected = Image.new("RGBA", (64, 64)), Image.new("RGB", (64, 64), paper)
    for image in (clear, expected):
        ImageDraw.Draw(image).ellipse((9, 9, 50, 40), outline=ink)
    np.testing.assert_array_equal(decode(encoded(clear.convert(mode)), FRAMING), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_a_vast_clear_picture_takes_little_more_memory_than_its_pixels(tmp_path):
    image = Image.new("RGBA", (6000, 6000), (200, 0, 0, 255))
    image.paste((0, 0, 0, 0), (0, 0, 6000, 3000))
    image.save(tmp_path / "vast.png", compress_level=1)
    program = """
import sys
from alexnet_jax.data.images.decode import Framing, decode, read_file
def peak(): return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before, square = peak(), decode(read_file(sys.argv[1]), Framing(64))
print(peak() - before, *square[30, 0], *square[33, 0])"""
    printed = making.execute([sys.executable, "-c", program, tmp_path / "vast.png"]).stdout
    memory, *colours = map(int, printed.split())
    assert colours == [255, 255, 255, 200, 0, 0] and memory < 1.5 * 4 * 6000**2


def test_a_heic_photo_taken_sideways_is_read_upright(tmp_path):
    upright, exif = picture(1, (160, 96)), Image.Exif()
    exif[0x0112] = 6
    sideways = pillow_heif.from_pillow(upright.transpose(Image.Transpose.ROTATE_90))
    sideways.save(path := tmp_path / "no suffix", quality=90, exif=exif.tobytes())
    assert is_image(path)
    assert distance(decode(path.read_bytes(), FRAMING), pillows_square(upright)) < 2.5


def thumbnail_above(photometric):
    """A TIFF laid out as DNG, NEF and ARW files are."""
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        writer.write(np.asarray(picture(0)), subifds=1, subfiletype=1)
        writer.write(np.zeros((200, 300), np.uint16), photometric=photometric)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (bytes(128) + b"DICM\2\0\0\0UL", "DICOM"),
        (thumbnail_above("cfa"), "camera raw"),
        (b"II*\0\x10\0\0\0CR\2\0" + bytes(99), "camera raw"),
        (b"\0\0\0\x18ftypcrx \0\0\0\1crx isom", "camera raw"),
        (b"FUJIFILMCCD-RAW 0201", "camera raw"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
    ],
    ids=["dcm", "nef", "cr2", "cr3", "raf", "jxl"],
)
def test_a_picture_that_is_not_read_counts_and_is_called_what_it_is(content, kind, tmp_path):
    (path := tmp_path / "IM0001").write_bytes(content)
    assert is_image(path)
    with pytest.raises(UnreadableImage, match=kind):
        decode(content, FRAMING)


def test_a_layered_tiff_is_not_raw_and_a_video_is_not_a_picture(tmp_path):
    assert distance(decode(thumbnail_above("minisblack"), FRAMING), pillows_square(picture(0))) < 2
    (path := tmp_path / "clip").write_bytes(b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(99))
    assert not is_image(path)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation_is_applied(kind, orientation):
    upright, turn, exif = picture(1, (160, 96)), Image.Transpose, Image.Exif()
    undo = [
        turn.FLIP_LEFT_RIGHT,
        turn.ROTATE_180,
        turn.FLIP_TOP_BOTTOM,
        turn.TRANSPOSE,
        turn.ROTATE_90,
        turn.TRANSVERSE,
        turn.ROTATE_270,
    ]
    exif[0x0112] = orientation
    stored = encoded(upright.transpose(undo[orientation - 2]), kind, exif=exif)
    assert distance(decode(stored, FRAMING), pillows_square(upright)) < 2.5


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [90, 117, 150, 333, 1500])
def test_fine_stripes_become_grey_and_not_a_false_pattern(kind, side):
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (side, side))[:, :side])
    assert decode(encoded(stripes, kind), FRAMING).std() < 40  # Sampling them gives over 70.


def test_a_huge_image_is_refused_from_its_header_alone():
    for side in (13_000, 20_000):
        png = bytearray(encoded(picture(0)))
        png[16:24] = struct.pack(">II", side, side)
        png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
        with pytest.raises(UnreadableImage, match="limit of 160,000,000 pixels"):
            decode(bytes(png), FRAMING)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_file_cut_short_is_refused_and_not_filled_with_grey(kind):
    whole = encoded(picture(0, (300, 200)), kind)
    with pytest.raises(UnreadableImage):
        decode(whole[: len(whole) * 2 // 3], FRAMING)


@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "TIFF", "JPEG2000"]),
    st.integers(0, 400),
    st.binary(max_size=8),
)
def test_damage_anywhere_gives_a_picture_or_a_reason(kind, place, noise):
    content = bytearray(encoded(picture(0), kind))
    content[place : place + 4] = noise
    try:
        assert decode(bytes(content), FRAMING).shape == (64, 64, 3)
    except UnreadableImage as error:
        assert str(error)


@given(st.integers(1, 500), st.integers(1, 500), st.sampled_from(["fast", "torchvision"]))
def test_any_shape_becomes_a_square(width, height, resize):
    square = decode(encoded(Image.new("RGB", (width, height), (9, 99, 199))), Framing(64, resize))
    assert square.shape == (64, 64, 3) and (square == (9, 99, 199)).all()


def test_the_png_suite_agrees_with_libpng(public):
    import cv2

    paths = sorted((public / "formats/pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        raw = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        raw = raw / np.iinfo(raw.dtype).max
        alpha = raw[..., 3:] if raw.shape[2] == 4 else 1
        expected = 255 * (raw[..., :3][..., ::-1] * alpha + 1 - alpha)
        actual = decode(path.read_bytes(), Framing(min(raw.shape[:2])))
        left, top = ((side - len(actual)) // 2 for side in raw.shape[1::-1])
        expected = expected[top : top + len(actual), left : left + len(actual)]
        if path.name in ("tbbn0g04.png", "tbwn0g16.png"):  # OpenCV ignores a clear shade of grey.
            expected = np.where(expected == expected[0, 0], 255, expected)
        assert distance(actual, expected) < 1, path.name


def test_public_jpegs_decode_or_are_refused(public):
    for path in (public / "formats/jpeg").glob("*/*.[jm]p[go]"):
        if path.name == "testorig12.jpg":
            with pytest.raises(UnreadableImage):
                decode(path.read_bytes(), FRAMING)
            continue
        with Image.open(path.with_name(path.name.replace("cmyk", "rgb"))) as twin:
            assert distance(decode(path.read_bytes(), FRAMING), pillows_square(twin)) < 12, (
                path.name
            )
    upright, *others = (
        decode(p.read_bytes(), FRAMING) for p in sorted(public.glob("formats/exif*/*.jpg"))
    )
    assert len(others) == 7 and all(distance(other, upright) < 3 for other in others)
