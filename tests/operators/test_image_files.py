"""ImageDecoder on each format's variants. Pillow judges those that it can write."""

import io
import struct
import zlib
from itertools import product

import numpy as np
import pytest
from PIL import Image

from engine.binding import Status
from engine.checks import fails_with

RNG = np.random.default_rng(0)
RGBA = RNG.integers(0, 256, (13, 19, 4), np.uint8)
ORANGE, BLUE, BLACK, WHITE = [200, 100, 50], [10, 20, 250], [0] * 3, [255] * 3


@pytest.fixture
def decode(session):
    def run(file, pixel_format="RGB"):
        if pixel_format not in sessions:
            node = f'y = ImageDecoder<pixel_format = "{pixel_format}">(x)'
            sessions[pixel_format] = session(f"g (uint8[n] x) => (y) {{ {node} }}")
        return sessions[pixel_format].run(x=np.frombuffer(file, np.uint8))[0]

    sessions = {}
    return run


def saved(kind, mode, **settings):
    image, file = Image.fromarray(RGBA), io.BytesIO()
    image = image.convert(mode) if mode.endswith("A") else image.convert("RGB").convert(mode)
    if settings.get("save_all"):
        settings["append_images"] = [image.rotate(180)]
    image.save(file, kind, **settings)
    return file.getvalue()


# For each format, its modes and settings. Each pair of those is tried.
VARIANTS = [
    ("BMP", "1 L P RGB RGBA", [{}]),
    ("JPEG", "L RGB CMYK", [{"progressive": True}, *({"subsampling": n} for n in range(3))]),
    ("JPEG", "RGB", [{"keep_rgb": True}, {"restart_marker_blocks": 1}]),
    ("JPEG2000", "L LA RGB RGBA CMYK", [{}, {"irreversible": True}]),
    ("JPEG2000", "L RGB", [{"no_jp2": True}, {"signed": True}, {"tile_size": (8, 8)}]),
    ("PNG", "1 L LA P RGB RGBA", [{}, {"save_all": True}]),
    ("PNG", "1 L P", [{"transparency": 0}]),
    ("PNG", "P", [{"bits": bits} for bits in (1, 2, 4)]),
    ("PPM", "1 L RGB", [{}]),
    ("TIFF", "1 L LA P PA RGB RGBA CMYK", [{}, {"compression": "tiff_lzw", "save_all": True}]),
    ("TIFF", "RGB", [{"compression": name} for name in ("packbits", "tiff_adobe_deflate", "jpeg")]),
    ("TIFF", "1", [{"compression": name} for name in ("group3", "group4")]),
    ("TIFF", "RGB", [{"tiffinfo": {274: n}, "compression": "tiff_lzw"} for n in range(1, 9)]),
    ("TIFF", "RGB", [{"big_tiff": True}]),
    ("WEBP", "RGB RGBA", [{}, {"lossless": True, "exact": True}, {"save_all": True}]),
]


@pytest.mark.parametrize(("kind", "modes", "choices"), VARIANTS)
def test_files_that_pillow_writes(decode, kind, modes, choices):
    for mode, settings in product(modes.split(), choices):
        file = saved(kind, mode, **settings)
        wanted = np.array(Image.open(io.BytesIO(file)).convert("RGBA"))[..., :3]
        np.testing.assert_array_equal(decode(file), wanted, f"{mode} {settings}", strict=True)


def test_pixel_formats(decode):
    file = saved("PNG", "RGB")
    np.testing.assert_array_equal(decode(file, "BGR"), RGBA[..., 2::-1])
    grey = np.array(Image.fromarray(RGBA).convert("L"))
    np.testing.assert_array_equal(decode(file, "Grayscale"), grey[..., None], strict=True)


@pytest.mark.parametrize("kind", ["JPEG2000", "PNG", "PPM", "TIFF"])
def test_deep_samples_keep_their_high_byte(decode, kind):
    deep, file = RNG.integers(0, 1 << 16, (5, 7), np.uint16), io.BytesIO()
    Image.fromarray(deep).save(file, kind)
    np.testing.assert_array_equal(decode(file.getvalue()), np.stack([deep >> 8] * 3, 2))


def bmp(width, height, depth, data, compression=0, table=b""):
    header = struct.pack("<IiiHHI20x", 40, width, height, 1, depth, compression) + table
    return b"BM" + struct.pack("<8xI", 14 + len(header)) + header + bytes(data)


def png(*chunks):
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (*chunks, b"IEND")
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def grey_png(width, height, rows, *more, interlaced=0):
    header = b"IHDR" + struct.pack(">IIB3xB", width, height, 8, interlaced)
    return png(header, *more, b"IDAT" + zlib.compress(bytes(rows)))


def tiff(width, samples, data, more):
    tags = {256: width, 257: 1, 258: 8, 259: 1, 262: 2, 273: 8, 277: samples, 279: len(data)} | more
    lists = {
        tag: np.uint16(value).ravel() for tag, value in sorted(tags.items()) if value is not None
    }
    table = b"".join(struct.pack("<HHI4s", tag, 3, len(x), x.tobytes()) for tag, x in lists.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(data))
    return start + bytes(data) + struct.pack("<H", len(table) // 12) + table + bytes(4)


PALETTE = bytes([*ORANGE[::-1], 0, *BLUE[::-1], 0])
ONE_TILE = {273: None, 279: None, 322: 16, 323: 16, 324: 8, 325: 512}
OS2_HEADER = b"BM" + struct.pack("<8xIIHHHH", 32, 12, 2, 1, 1, 1)
MADE_BY_HAND = {
    "BMP, 32 bits": (bmp(1, 1, 32, [*ORANGE[::-1], 0]), [[ORANGE]]),
    "BMP, 16 bits": (bmp(2, 1, 16, [0, 0x7C, 0x10, 0]), [[[255, 0, 0], [0, 0, 132]]]),
    "BMP, masks": (
        bmp(1, 1, 32, [7, *ORANGE], 3, struct.pack("<3I", 0xFF << 8, 0xFF << 16, 0xFF << 24)),
        [[ORANGE]],
    ),
    "BMP, downwards": (bmp(1, -2, 4, [0, 0, 0, 0, 16, 0, 0, 0], 0, PALETTE), [[ORANGE], [BLUE]]),
    "BMP, OS/2": (OS2_HEADER + PALETTE[:3] + PALETTE[4:7] + b"\x80\0\0\0", [[BLUE, ORANGE]]),
    "BMP, runs of bytes": (
        bmp(3, 2, 8, [0, 3, 1, 0, 1, 0, 0, 0, 0, 2, 1, 0, 2, 1, 0, 1], 1, PALETTE),
        [[ORANGE, BLUE, BLUE], [BLUE, ORANGE, BLUE]],
    ),
    "BMP, runs of nibbles": (bmp(3, 1, 4, [3, 0x10, 0, 1], 2, PALETTE), [[BLUE, ORANGE, BLUE]]),
    "BMP round a PNG": (bmp(1, 1, 0, grey_png(1, 1, [0, 9]), 5), [[[9] * 3]]),
    "PNG, gamma": (grey_png(1, 1, [0, 99], b"gAMA" + struct.pack(">I", 100_000)), [[[99] * 3]]),
    "PNG, interlaced": (grey_png(2, 1, [0, 0, 0, 255], interlaced=1), [[BLACK, WHITE]]),
    "PBM, plain": (b"P1 # note\n3 1\n10 1", [[BLACK, WHITE, BLACK]]),
    "PGM, plain": (b"P2\r\n2 1\r\n15\r\n15 # note\n1", [[WHITE, [17] * 3]]),
    "PGM, first sample a blank": (b"P5 2 1 100\n\n2", [[[26] * 3, [128] * 3]]),
    "PPM, plain": (b"P3 1 1 255 200 100 50\n", [[ORANGE]]),
    "PPM, 10 bits": (b"P6 1 1 1023\n" + struct.pack(">3H", 800, 400, 200), [[ORANGE]]),
    "TIFF, premultiplied": (tiff(1, 4, [40, 20, 10, 51], {338: 1}), [[ORANGE]]),
    "TIFF, an extra sample": (tiff(1, 4, [*ORANGE, 0], {338: 0}), [[ORANGE]]),
    "TIFF, a tile of deep grey that the edge cuts": (
        tiff(
            1, 1, [0, 10] * 16 + [0, 20] * 16 + [0, 30] * 224, {257: 2, 258: 16, 262: 1} | ONE_TILE
        ),
        [[[10] * 3], [[20] * 3]],
    ),
    "TIFF, a tile of grey and alpha that the edge cuts": (
        tiff(
            1,
            2,
            [10, 99] * 16 + [20, 99] * 16 + [30, 99] * 224,
            {257: 2, 262: 1, 338: 2} | ONE_TILE,
        ),
        [[[10] * 3], [[20] * 3]],
    ),
    "TIFF, white at zero in a plane of its own": (
        tiff(1, 2, [55, 99], {262: 0, 273: (8, 9), 279: (1, 1), 284: 2, 338: 2}),
        [[[200] * 3]],
    ),
    "TIFF, white at zero": (tiff(2, 1, [0x0F, 0], {258: 4, 262: 0}), [[WHITE, BLACK]]),
}


def test_files_made_by_hand(decode):
    got = {name: decode(file).tolist() for name, (file, _) in MADE_BY_HAND.items()}
    assert got == {name: pixels for name, (_, pixels) in MADE_BY_HAND.items()}


WHOLE = {kind: saved(kind, "RGB") for kind, _, _ in VARIANTS}


def test_what_cannot_be_decoded_is_empty(decode, capfd):
    cut = [file[: len(file) * 7 // 8] for file in WHOLE.values()]
    for file in [b"", b"P", bytes(range(40)), saved("TIFF", "F"), *cut]:
        assert decode(file).shape == (0, 0, 3), file[:8]
    assert decode(b"BM", "Grayscale").shape == (0, 0, 1)
    assert decode(b"BM", "BGR").shape == (0, 0, 3)
    assert capfd.readouterr().err == ""


def test_too_many_pixels_are_refused(decode):
    with fails_with(Status.UNSUPPORTED, "60000x50000 pixels"):
        decode(grey_png(60_000, 50_000, [0]))
