"""Decodes and resizes images with Pillow, for image_reader.cpp."""

from typing import Any

from child_replies import Reply, cause_of, serve


def decoded(path: bytes, mode: str) -> Any:
    """As transformers' load_image gives it: upright, and without its alpha."""
    from PIL import Image, ImageOps

    Image.init()
    # Pillow would hand PostScript to another program, whatever the file's name.
    with (
        open(path, "rb") as file,
        Image.open(file, formats=[kind for kind in Image.ID if kind != "EPS"]) as stored,
    ):
        image: Any = stored
        ImageOps.exif_transpose(image, in_place=True)
        # Converting would cut such values off at 255.
        if image.mode.startswith("I;16"):
            image = image.convert("I").point(lambda value: value / 257 + 0.5)
        elif image.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits, and no known range")
        return image.convert(mode)


def fitted(image: Any, resize: list[int], crop: list[int], is_bilinear: bool) -> Any:
    """Sizes are the shorter side, or the height and the width."""
    from PIL import Image

    if not resize and not crop:
        return image
    sides = resize or crop
    kept = sides[-1], sides[0]
    if resize:
        size = kept if len(resize) == 2 else tuple(side * resize[0] // min(image.size) for side in image.size)
        if size[0] * size[1] > (Image.MAX_IMAGE_PIXELS or 0):
            raise ValueError(f"it would be resized to {size[1]} x {size[0]} pixels")
        image = image.resize(size, Image.Resampling.BILINEAR if is_bilinear else Image.Resampling.BICUBIC)
    # The margin around the crop is kept, since training moves the crop about. Evaluation takes the middle of
    # what is kept, which must be the middle of the whole.
    middle = (crop[-1], crop[0]) if crop else kept
    left, top = (
        (whole - inner) // 2 - (outer - inner) // 2
        for whole, outer, inner in zip(image.size, kept, middle, strict=True)
    )
    return image.crop((left, top, left + kept[0], top + kept[1]))


def read_one(path: str, channels: int, **geometry: Any) -> Reply:
    from PIL import UnidentifiedImageError

    try:
        image = fitted(decoded(bytes.fromhex(path), "RGB" if channels == 3 else "L"), **geometry)
    except ImportError:
        raise
    except UnidentifiedImageError:
        return {"problem": "it is not an image of a kind that Pillow knows"}, b""
    except Exception as error:  # a decoder can raise anything
        return {"problem": cause_of(error)}, b""
    return {"height": image.height, "width": image.width}, image.tobytes()


def main() -> None:
    # All of a request's images are decoded before any is sent, so that a full socket holds up no work.
    serve(lambda paths, **settings: [read_one(path, **settings) for path in paths])
