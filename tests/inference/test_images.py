import io
import weakref

import cv2
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageSequence

from alexnet_jax import UserError, load
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.inference import images as inputs
from tests.making import picture

PIXELS = np.asarray(picture(0))


@pytest.fixture(scope="module")
def net(run):
    return load(run)


def assert_same(net, images, *expected):
    np.testing.assert_array_equal(net.preprocess(images), net.preprocess(list(expected)))


def test_files_bytes_and_columns_of_paths_are_images(net, tmp_path):
    picture(0).save(path := tmp_path / "a.png")
    picture(0).save(just_saved := io.BytesIO(), "PNG")
    with open(path, "rb") as file, Image.open(path) as opened:
        for form in (file, just_saved, opened, path.read_bytes(), np.array([str(path)])):
            assert_same(net, form, PIXELS)
        assert_same(net, [file, opened, bytearray(path.read_bytes())], *[PIXELS] * 3)
        np.testing.assert_array_equal(opened, PIXELS)


def test_channels_may_come_first(net):
    first, grey = PIXELS.transpose(2, 0, 1), PIXELS[..., 0]
    for form in (first[None], [first], jnp.asarray(first)[None]):
        assert_same(net, form, PIXELS)
    for form in (grey, grey[None], grey[..., None], grey[None, None]):
        assert_same(net, form, np.dstack([grey] * 3))
    with pytest.raises(UserError, match="one image or 3 grey ones"):
        net.predict(first)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_torchvisions_tensors_are_one_image_each(net, mode, tmp_path):
    torchvision = pytest.importorskip("torchvision")
    picture(0).convert(mode).save(path := tmp_path / "a.png")
    tensor = torchvision.io.decode_image(str(path))
    for form in (tensor, [tensor], tensor[None]):
        assert_same(net, form, path)
    with pytest.raises(UserError, match="from 0 to 1"):
        net.predict(tensor.bfloat16().requires_grad_())


@pytest.mark.parametrize("kind", ["TIFF", "PNG"])
def test_each_frame_of_an_animation_gets_its_own_answer(net, kind):
    frames = [picture(seed) for seed in range(3)]
    frames[0].save(file := io.BytesIO(), kind, save_all=True, append_images=frames[1:])
    assert_same(net, ImageSequence.Iterator(Image.open(file)), *frames)
    with pytest.raises(UserError, match="repeats one Pillow image"):
        net.predict(list(ImageSequence.Iterator(Image.open(file))))


def test_a_camera_may_reuse_its_buffer(net, monkeypatch):
    monkeypatch.setattr(inputs, "_MOST_HELD", 2)
    frames = [np.asarray(picture(seed, (72, 72))) for seed in range(5)]

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    assert_same(net, camera(), *frames)


def test_an_endless_iterator_is_taken_a_part_at_a_time_and_not_kept():
    alive = weakref.WeakValueDictionary()

    def frames():
        for number in range(10**9):
            alive[number] = frame = np.zeros((9, 9, 3), np.uint8)
            assert len(alive) < 3
            yield frame

    assert len(next(inputs.in_groups(frames(), Framing(8)))) == 1024


def test_a_deep_file_opened_with_pillow_keeps_its_low_bits(tmp_path):
    cv2.imwrite(str(path := tmp_path / "a.png"), PIXELS[:64, :64, ::-1].astype(np.uint16) * 16)
    with Image.open(path) as opened:
        ((square,),) = inputs.in_groups(opened, Framing(64, levels=(0, 4095)))
    np.testing.assert_array_equal(square, PIXELS[:64, :64])


@pytest.mark.parametrize(
    "wrong",
    [
        *(None, 3, [None], "a\0b", b"", {"image": PIXELS}, [(PIXELS, 0)], PIXELS.tolist()),
        *(np.uint8(3), PIXELS.ravel(), PIXELS[:0], PIXELS[..., :2], PIXELS[None, None]),
        *([PIXELS[None]], PIXELS.astype(int), PIXELS > 9),
        *(io.StringIO("a.jpg"), Image.new("RGB", (0, 0))),
    ],
    ids=lambda wrong: type(wrong).__name__,
)
def test_anything_else_is_refused_in_one_line(net, wrong):
    with pytest.raises(UserError, match=r"\Acannot read .*\Z"):
        net.predict(wrong)
