"""Image files in the forms that people have. Pillow writes those that it can."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, PngImagePlugin

HEIGHT, WIDTH = 21, 37
ORIENTATION = 0x0112


def samples(channels, bits=8, height=HEIGHT, width=WIDTH):
    return np.random.default_rng(bits).integers(0, 1 << bits, (height, width, channels))


def picture(mode="RGB", height=HEIGHT, width=WIDTH):
    if mode in ("1", "P", "PA"):
        return picture("RGB", height, width).convert(mode)
    pixels = samples(Image.getmodebands(mode), 8, height, width).astype(np.uint8)
    return Image.frombytes(mode, (width, height), pixels.tobytes())


def saved(image, kind, **options):
    file = io.BytesIO()
    (picture(image) if isinstance(image, str) else image).save(file, kind, **options)
    return file.getvalue()


def packed(row, bits, order=">"):
    if bits >= 8:
        return row.astype(f"{order}u{bits // 8}").tobytes()
    return np.packbits(
        np.unpackbits(row.astype(np.uint8).reshape(-1, 1), axis=1)[:, -bits:]
    ).tobytes()


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(colour, bits, interlaced=False, before=b"", after=b""):
    pixels = samples({0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour], bits)
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)]
    passes = [*adam7, (1, 2, 0, 1)] if interlaced else [(0, 1, 0, 1)]
    rows = (b"\0" + packed(row, bits) for y, dy, x, dx in passes for row in pixels[y::dy, x::dx])
    palette = packed(samples(3, 8, 1, 1 << min(bits, 8)), 8)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, bits, colour, 0, 0, interlaced))
        + (chunk(b"PLTE", palette) if colour == 3 else b"")
        + before
        + chunk(b"IDAT", zlib.compress(b"".join(rows)))
        + after
        + chunk(b"IEND", b"")
    )


def png_of_one_large_chunk():
    rows = b"".join(b"\0" + packed(row, 8) for row in samples(3, 8, 700, 700))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 700, 700, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def runs(row, bits):
    """A literal run of 11 pixels, a run that repeats, and the end of the row."""
    literal = packed(row[:11], bits)
    return b"\0\x0b" + literal + bytes(len(literal) % 2) + bytes([WIDTH - 11, literal[0], 0, 0])


def bmp(bits, header=40, masks=(), top_down=False, rle=False, colours=0):
    depth = 8 if bits == 24 else bits
    pixels = samples(bits // depth, depth) % (colours or 1 << depth)
    rows = [runs(row, bits) if rle else packed(row, depth, "<") for row in pixels]
    data = b"".join(row + bytes(0 if rle else -len(row) % 4) for row in rows) + b"\0\1" * rle
    if header == 12:
        info = struct.pack("<IHHHH", header, WIDTH, HEIGHT, 1, bits)
    else:
        compression = 3 if masks else {8: 1, 4: 2}[bits] if rle else 0
        fields = (WIDTH, -HEIGHT if top_down else HEIGHT, 1, bits, compression, 0, 0, 0, colours, 0)
        info = struct.pack(f"<IiiHH{6 + len(masks)}I", header, *fields, *masks).ljust(header, b"\0")
    if bits <= 8:
        info += packed(samples(3 if header == 12 else 4, 8, 1, colours or 1 << bits), 8)
    return b"BM" + struct.pack("<III", 14 + len(info) + len(data), 0, 14 + len(info)) + info + data


def tiff(photometric, channels, bits=8, order="<", tile=0, planar=False, tags=None):
    """In tiles, or else in strips of 8 rows, compressed with Deflate."""
    pixels = samples(channels, bits)
    if tile:
        pixels = np.pad(pixels, ((0, -HEIGHT % tile), (0, -WIDTH % tile), (0, 0)))
    down, across = (tile, tile) if tile else (8, WIDTH)
    blocks = [
        zlib.compress(
            b"".join(packed(row, bits, order) for row in plane[y : y + down, x : x + across])
        )
        for plane in (np.split(pixels, channels, axis=2) if planar else [pixels])
        for y in range(0, HEIGHT, down)
        for x in range(0, WIDTH, across)
    ]
    sizes = [len(block) for block in blocks]
    offsets = [8 + sum(sizes[:i]) for i in range(len(blocks))]
    fields = {256: [WIDTH], 257: [HEIGHT], 258: [bits] * channels, 259: [8], 262: [photometric]}
    fields |= {277: [channels], 284: [1 + planar]}
    if tile:
        fields |= {322: [tile], 323: [tile], 324: offsets, 325: sizes}
    else:
        fields |= {273: offsets, 278: [down], 279: sizes}
    body, entries = b"".join(blocks), []
    for tag, values in sorted((fields | (tags or {})).items()):
        data = struct.pack(f"{order}{len(values)}H", *values)
        if len(data) > 4:
            data, body = struct.pack(order + "I", 8 + len(body)), body + data
        entries.append(struct.pack(order + "HHI4s", tag, 3, len(values), data))
    start = struct.pack(order + "2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(body))
    return start + body + struct.pack(order + "H", len(entries)) + b"".join(entries) + bytes(4)


def exif(orientation, order=">"):
    tags = Image.Exif()
    tags.endian = order
    tags[ORIENTATION] = orientation
    return tags.tobytes()


def text_chunk(key, text):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt(key, text, zip=True)
    return chunks


def with_byte(file, mark, offset, value):
    """Sets the byte that lies `offset` after the start of `mark`."""
    at = file.index(mark) + offset
    return file[:at] + bytes([value]) + file[at + 1 :]


def png_files():
    for colour, depths in {
        0: (1, 2, 4, 8, 16),
        2: (8, 16),
        3: (1, 2, 4, 8),
        4: (8, 16),
        6: (8, 16),
    }.items():
        for bits in depths:
            yield f"type {colour} of {bits} bits", png(colour, bits)
            yield f"type {colour} of {bits} bits, interlaced", png(colour, bits, interlaced=True)
    yield "gamma", png(2, 8, before=chunk(b"gAMA", struct.pack(">I", 100_000)))
    yield "transparent palette", png(3, 4, before=chunk(b"tRNS", bytes(range(0, 256, 32))))
    yield "transparent grey", png(0, 2, before=chunk(b"tRNS", b"\0\1"))
    yield "bad profile", png(2, 8, before=chunk(b"iCCP", b"sRGB\0\0" + zlib.compress(bytes(200))))
    yield "large private chunk", png(2, 8, before=chunk(b"mkBT", bytes(2 << 20)))
    yield "one large data chunk", png_of_one_large_chunk()
    yield "no end", png(2, 8)[:-12]
    yield "animated", saved("RGB", "PNG", save_all=True, append_images=[picture().rotate(9)])
    yield "EXIF at the end", png(2, 8, after=chunk(b"eXIf", exif(6)[6:]))
    profile = f"\nexif\n{len(exif(8)):8}\n{exif(8)[:9].hex()}\n{exif(8)[9:].hex()}\n"
    yield "EXIF as text", saved("RGB", "PNG", pnginfo=text_chunk("Raw profile type exif", profile))
    yield (
        "XMP",
        saved("RGB", "PNG", pnginfo=text_chunk("XML:com.adobe.xmp", '<a tiff:Orientation="6"/>')),
    )


def jpeg_files():
    for mode in ("L", "RGB", "CMYK"):
        yield mode, saved(mode, "JPEG")
        yield f"{mode}, progressive", saved(mode, "JPEG", progressive=True)
    for subsampling in ("4:4:4", "4:2:2"):
        yield subsampling, saved("RGB", "JPEG", subsampling=subsampling)
    yield "stored as RGB", saved("RGB", "JPEG", keep_rgb=True)
    yield "restart markers", saved("RGB", "JPEG", restart_marker_blocks=1)
    yield "two pictures", saved("RGB", "MPO", save_all=True, append_images=[picture().rotate(9)])
    yield "YCCK", with_byte(saved("CMYK", "JPEG"), b"Adobe", 11, 2)
    plain = saved("RGB", "JPEG")
    yield "unknown Adobe transform", with_byte(saved("CMYK", "JPEG"), b"Adobe", 11, 7)
    yield "unknown JFIF version", with_byte(plain, b"JFIF", 5, 2)
    yield "invalid scan parameters", with_byte(plain, b"\xff\xda", 12, 0)
    yield "bytes between segments", plain.replace(b"\xff\xda", b"\0\0\0\xff\xda")
    yield "bytes before the end", plain[:-2] + bytes(40) + plain[-2:]
    yield "bytes after the end", plain + b"a phone's video"
    yield "padding for an end", plain[:-2] + bytes(40)
    yield "little-endian EXIF", saved("RGB", "JPEG", exif=exif(6, "<"))
    yield "damaged EXIF", saved("RGB", "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")
    xmp = b"<tiff:Orientation>8</tiff:Orientation>"
    yield "XMP", saved("RGB", "JPEG", xmp=xmp)
    yield "EXIF before XMP", saved("RGB", "JPEG", xmp=xmp, exif=exif(1))


def webp_files():
    for mode in ("RGB", "RGBA"):
        yield f"{mode}, lossy", saved(mode, "WEBP")
        yield f"{mode}, lossless", saved(mode, "WEBP", lossless=True, exact=True)
        frames = [picture(mode).rotate(9)]
        yield f"{mode}, animated", saved(mode, "WEBP", save_all=True, append_images=frames)
    yield "XMP", saved("RGB", "WEBP", xmp=b'<a tiff:Orientation="3"/>')


def bmp_files():
    for mode in ("1", "L", "P", "RGB", "RGBA"):
        yield mode, saved(mode, "BMP")
    for header in (12, 40, 108, 124):
        for bits in (1, 4, 8, 24) if header == 12 else (1, 4, 8, 16, 24, 32):
            yield f"{bits} bits, header of {header}", bmp(bits, header)
    for header in (40, 124):
        yield f"top down, header of {header}", bmp(8, header, top_down=True)
        yield f"5-6-5, header of {header}", bmp(16, header, (0xF800, 0x7E0, 0x1F))
        yield f"32 bits with masks, header of {header}", bmp(32, header, (0xFF0000, 0xFF00, 0xFF))
        yield f"RLE8, header of {header}", bmp(8, header, rle=True)
        yield f"RLE4, header of {header}", bmp(4, header, rle=True)
    yield "short palette", bmp(8, colours=19)
    yield "XBGR", bmp(32, 56, (0xFF000000, 0xFF0000, 0xFF00, 0))
    yield "RGBA masks", bmp(32, 124, (0xFF, 0xFF00, 0xFF0000, 0xFF000000))


def tiff_files():
    for mode in ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK"):
        yield mode, saved(mode, "TIFF")
        yield f"{mode}, LZW", saved(mode, "TIFF", compression="tiff_lzw", strip_size=300)
    for compression in ("packbits", "tiff_adobe_deflate", "lzma", "zstd", "jpeg"):
        yield compression, saved("RGB", "TIFF", compression=compression)
    yield "YCbCr, JPEG", saved("YCbCr", "TIFF", compression="jpeg")
    yield "YCbCr, LZW", saved("YCbCr", "TIFF", compression="tiff_lzw")
    for compression in ("group3", "group4"):
        yield compression, saved("1", "TIFF", compression=compression)
    yield "predictor", saved("RGB", "TIFF", compression="tiff_lzw", tiffinfo={317: 2})
    yield "BigTIFF", saved("RGB", "TIFF", big_tiff=True)
    yield "pages", saved("RGB", "TIFF", save_all=True, append_images=[picture("L")])
    for bits in (1, 4, 8):
        yield f"white is zero, {bits} bits", tiff(0, 1, bits)
        yield f"grey tiles of {bits} bits", tiff(1, 1, bits, tile=16)
    for order in "<>":
        for photometric, channels in ((1, 1), (2, 3), (5, 4)):
            yield f"{channels} of 16 bits, {order}", tiff(photometric, channels, 16, order)
    yield "tiles", tiff(2, 3, tile=16)
    yield "one large tile", tiff(2, 3, tile=256)
    yield "planes", tiff(2, 3, planar=True)
    yield "planes of tiles with alpha", tiff(2, 4, tile=16, planar=True, tags={338: [2]})
    yield "premultiplied", tiff(2, 4, tags={338: [1]})
    yield "unknown tag", tiff(2, 3, tags={40000: [1]})
    yield "XMP", saved("RGB", "TIFF", tiffinfo={700: b'<a tiff:Orientation="3"/>'})


def turned_files():
    for orientation in range(10):
        for kind in ("PNG", "JPEG", "WEBP"):
            yield f"{kind} {orientation}", saved("RGB", kind, exif=exif(orientation))
    for orientation in range(1, 9):
        yield f"TIFF {orientation}", tiff(2, 3, tags={ORIENTATION: [orientation]})
        yield f"bilevel TIFF {orientation}", tiff(1, 1, 1, tags={ORIENTATION: [orientation]})
    # Wider than the bands in which Tandem turns a picture.
    yield "wide", saved(picture(width=150), "PNG", exif=exif(7))


FILES = {
    f"{group.__name__.removesuffix('_files')}: {name}": file
    for group in (png_files, jpeg_files, webp_files, bmp_files, tiff_files, turned_files)
    for name, file in group()
}
