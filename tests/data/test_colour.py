import io
import itertools
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from alexnet_jax.data.images.decode import Framing, decode
from tests.making import picture

FRAMING = Framing(64)
PHOTO = picture(0, (64, 64), (170, 110, 80))
# The XYZ of red, green and blue under D50 light, from each space's standard, and its gamma.
SRGB = [[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]]
ADOBE = [[0.6097, 0.3111, 0.0195], [0.2053, 0.6257, 0.0609], [0.1492, 0.0632, 0.7446]], 2.2
PROPHOTO = [[0.7977, 0.2880, 0], [0.1352, 0.7119, 0], [0.0313, 0.0001, 0.8249]], 1.8


def fixed(*numbers):
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def icc(space, tags, device=b"mntr", connection=b"XYZ "):
    start, table, body = 132 + 12 * len(tags), b"", b""
    for name, content in tags.items():
        table += name.encode() + struct.pack(">II", start + len(body), len(content))
        body += content
    header = struct.pack(">I4xI", start + len(body), 0x02100000) + device + space + connection
    header += bytes(12) + b"acsp" + bytes(28) + fixed(0.9642, 1, 0.8249) + bytes(48)
    return header + struct.pack(">I", len(tags)) + table + body


def curve(gamma):
    return b"curv" + struct.pack(">4xIH2x", 1, round(gamma * 256))


def rgb_profile(primaries, gamma):
    tags = {f"{c}XYZ": b"XYZ \0\0\0\0" + fixed(*primaries[i]) for i, c in enumerate("rgb")}
    return icc(b"RGB ", tags | {f"{c}TRC": curve(gamma) for c in "rgb"})


def light(image):
    """sRGB's own curve, IEC 61966-2-1."""
    value = np.asarray(image) / 255
    return np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


def saved(image, kind, profile=None):
    writer = pillow_heif.from_pillow(image) if kind == "HEIF" else image
    writer.save(buffer := io.BytesIO(), format=kind, quality=98, icc_profile=profile)
    return buffer.getvalue()


def error(content, expected):
    return np.abs(decode(content, FRAMING) - np.atleast_3d(expected).astype(float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF"])
@pytest.mark.parametrize(("primaries", "gamma"), [ADOBE, PROPHOTO], ids=["adobe", "prophoto"])
def test_a_photo_in_a_wider_space_has_the_colours_of_its_srgb_twin(kind, primaries, gamma):
    wide = 255 * (light(PHOTO) @ SRGB @ np.linalg.inv(primaries)) ** (1 / gamma)
    image = Image.fromarray(wide.round().astype(np.uint8))
    assert error(saved(image, kind), PHOTO) > 6
    assert error(saved(image, kind, rgb_profile(primaries, gamma)), PHOTO) < 2.5


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_grey_profile_is_applied(kind):
    grey = PHOTO.convert("L")
    linear = Image.fromarray((255 * light(grey)).round().astype(np.uint8))
    assert error(saved(linear, kind, icc(b"GRAY", {"kTRC": curve(1)})), grey) < 1


def test_a_cmyk_profile_is_applied():
    # A press on which any coloured ink prints a grey of L* = 50, which is 119 in sRGB.
    inks = itertools.product((0, 1), repeat=4)
    corners = [[0 if black else 128 if any(cmy) else 255, 128, 128] for *cmy, black in inks]
    table = b"mft1\0\0\0\0\4\3\2\0" + fixed(*np.eye(3).flat) + bytes(range(256)) * 4
    table += np.uint8(corners).tobytes() + bytes(range(256)) * 3
    profile = icc(b"CMYK", {"A2B0": table}, b"prtr", b"Lab ")
    assert error(saved(Image.new("CMYK", (64, 64), (255, 0, 0, 0)), "JPEG", profile), 119) < 1.5


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_profile_that_is_srgb_damaged_or_for_another_mode_changes_nothing(kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, b"junk", rgb_profile(*ADOBE)[:200], icc(b"GRAY", {"kTRC": curve(1)})):
        assert error(saved(PHOTO, kind, profile), decode(saved(PHOTO, kind), FRAMING)) == 0


def test_a_run_of_the_first_release_sees_colours_as_it_learnt_them():
    old = Framing.from_json({"size": 64, "resize": "fast"})
    np.testing.assert_array_equal(decode(saved(PHOTO, "PNG", rgb_profile(*ADOBE)), old), PHOTO)
