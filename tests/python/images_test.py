"""Tandem reads image files as Pillow does. Equal digests show that the pixels are equal."""

import io
import json
import random
import struct
import zlib

import numpy as np
import pytest
from image_files import FILES, HEIGHT, WIDTH, bmp, chunk, picture, png, saved, tiff
from PIL import Image, ImageOps

# Pillow warns of damaged EXIF, and of dropping a palette's transparency.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")


def as_pillow_reads(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode.startswith("I;16"):
        # convert() would clip nearly all of it to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def plain(image):
    """A PNG file with nothing but the pixels."""
    return saved(Image.fromarray(np.asarray(image)), "PNG")


def inspect(cluster, file, *settings, name="1.png"):
    path = cluster.folder / "set" / "class" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file)
    done = cluster.tandem("data", "inspect", "set", "--json", *settings, check=False)
    path.unlink()
    return done


def summary(cluster, file, *settings, **name):
    done = inspect(cluster, file, *settings, **name)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def refusal(done):
    assert done.returncode == 2, done
    assert done.stderr.count("\n") == 1 and "set/class/1.png" in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize("name", FILES)
def test_the_pixels_are_pillows(bare, name):
    assert summary(bare, FILES[name]) == summary(bare, plain(as_pillow_reads(FILES[name])))


def test_the_digest_shows_one_step_of_one_pixel(bare):
    pixels = np.array(picture())
    pixels[-1, -1, -1] ^= 1
    assert summary(bare, plain(pixels))["digest"] != summary(bare, plain(picture()))["digest"]


@pytest.mark.parametrize(
    "name", ["1.JPG", "1.jpeg", "1.jfif", "1.WebP", "1.BMP", "1.tif", "1.TIFF"]
)
def test_the_contents_decide_the_format(bare, name):
    file = FILES["webp: RGB, lossy"]
    assert summary(bare, file, name=name) == summary(bare, file)


@pytest.mark.parametrize(
    ("height", "width", "side"),
    [
        (480, 640, 224),
        (500, 375, 224),
        (333, 501, 32),
        (21, 37, 64),
        (37, 21, 20),
        (32, 35, 32),
        (33, 32, 32),
        (900, 200, 16),
        (400, 200, 16),
        (1, 300, 8),
        (50, 50, 1),
    ],
)
def test_scaling_is_torchvisions_resize_and_centre_crop(bare, height, width, side):
    image = picture("RGB", height, width)
    size = [int(side * length / min(image.size)) for length in image.size]
    left, top = (round((length - side) / 2) for length in size)
    expected = image.resize(size, Image.Resampling.BILINEAR).crop(
        (left, top, left + side, top + side)
    )
    scaled = summary(bare, plain(image), "--set", f"data.image_size={side}")
    assert scaled == summary(bare, plain(expected))


SAMPLES = [
    "png: type 3 of 4 bits, interlaced",
    "jpeg: RGB",
    "jpeg: CMYK, progressive",
    "webp: RGB, lossy",
    "webp: RGBA, animated",
    "bmp: RGB",
    "bmp: RLE4, header of 40",
    "tiff: RGB",
    "tiff: P",
    "tiff: YCbCr, JPEG",
    "tiff: planes of tiles with alpha",
]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_cut_file_is_refused(bare, name):
    for share in (0, 0.01, 0.3, 0.6, 0.9):
        refusal(inspect(bare, FILES[name][: int(share * len(FILES[name]))]))


def test_a_progressive_jpeg_needs_its_last_scan(bare):
    file = FILES["jpeg: RGB, progressive"]
    assert "cut short" in refusal(inspect(bare, file[: file.rindex(b"\xff\xc4")]))


@pytest.mark.parametrize("name", ["jpeg: RGB", "tiff: YCbCr, JPEG"])
def test_a_jpeg_with_pixels_missing_is_refused(bare, name):
    at = FILES[name].index(b"\xff\xda") + 60
    file = FILES[name][:at] + b"\xff\xd9" + FILES[name][at + 2 :]
    assert "premature end of data segment" in refusal(inspect(bare, file))


def test_a_tiff_that_lacks_strips_is_refused(bare):
    file = saved("L", "TIFF")
    height = struct.pack("<HHII", 257, 4, 1, HEIGHT)
    taller = file.replace(height, struct.pack("<HHII", 257, 4, 1, 3 * HEIGHT))
    assert "strip or tile 2 of 3 is missing" in refusal(inspect(bare, taller))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_in_silence_or_refused(bare, name):
    draws = random.Random(name)
    for _ in range(10):
        file = bytearray(FILES[name])
        # Headers lie at the start, or for TIFF at the end.
        file[draws.randrange(-150, 150)] = draws.choice([0, 255, draws.randrange(256)])
        done = inspect(bare, file)
        assert (done.returncode, done.stderr) == (0, "") or refusal(done)


def too_large():
    side = struct.pack(">I", 60_000)
    yield png(2, 8)[:8] + chunk(b"IHDR", 2 * side + b"\x08\x02\0\0\0") + png(2, 8)[33:]
    yield FILES["jpeg: RGB"].replace(struct.pack(">HH", HEIGHT, WIDTH), 2 * side[2:], 1)
    yield bmp(24).replace(struct.pack("<II", WIDTH, HEIGHT), 2 * side[::-1], 1)
    animated = FILES["webp: RGBA, animated"]
    yield animated[:24] + 2 * (59_999).to_bytes(3, "little") + animated[30:]
    yield tiff(2, 3, tags={256: [60_000], 257: [60_000], 278: [20_000]})
    yield tiff(2, 3, tile=256, tags={322: [60_000], 323: [60_000]})


def test_a_header_that_claims_too_much_is_refused(bare):
    for file in too_large():
        assert "60000 x 60000 pixels" in refusal(inspect(bare, file))


def test_text_that_expands_without_end_is_passed_over(bare):
    text = chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes([65]) * (20 << 20)))
    assert summary(bare, png(2, 8, before=text * 20)) == summary(bare, png(2, 8))


def test_a_jpeg_of_endless_scans_is_refused(bare):
    file = FILES["jpeg: RGB, progressive"]
    first = file.index(b"\xff\xda")
    scan = file[first : file.index(b"\xff\xc4", first)].replace(b"\0\0\x01", b"\0\0\0", 1)
    assert "over 100 scans" in refusal(inspect(bare, file[:first] + scan * 200 + file[-2:]))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (saved(picture().convert("F"), "TIFF"), "as a NumPy array"),
        (tiff(1, 1, 16, tags={339: [2]}), "as a NumPy array"),
        (tiff(1, 5), "5 samples a pixel"),
        (tiff(8, 3), "save it as grey, RGB or CMYK"),
        (bmp(32, 124, (0x3FF00000, 0xFFC00, 0x3FF)), "mask 0x3ff00000"),
        (saved("P", "GIF"), "is not a PNG, JPEG, WebP, BMP or TIFF file"),
    ],
    ids=["floats", "signed", "five bands", "Lab", "ten bits", "GIF"],
)
def test_what_has_no_plain_colours_is_refused_with_the_cause(bare, file, cause):
    assert cause in refusal(inspect(bare, file))
