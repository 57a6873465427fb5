"""The caller's images as data URLs."""

import base64
import io
import os
from collections.abc import Iterable
from typing import TypeAlias

import trio

from .._values.errors import InputTooLargeError, InvalidInputError

Image: TypeAlias = bytes | str | os.PathLike[str]

MAX_IMAGE_BYTES = 20 << 20
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def image_list(images: Iterable[Image]) -> list[Image]:
    if isinstance(images, bytes | str) or not isinstance(images, Iterable):
        raise InvalidInputError("images must be a list; put a single image in one")
    return list(images)


async def load_images(images: list[Image], max_frame_bytes: int) -> list[str]:
    """Raises `InvalidInputError`, naming the image. The server echoes them all in one frame."""
    urls: list[str] = []
    size = 0
    for number, image in enumerate(images, 1):
        urls.append(await trio.to_thread.run_sync(_load, image, number, abandon_on_cancel=True))
        size += len(urls[-1])
        if size > max_frame_bytes:
            raise InputTooLargeError(
                f"the images take over {max_frame_bytes:,} bytes together; send fewer at a time"
            )
    return urls


def _load(image: Image, number: int) -> str:
    import PIL.Image

    name = f"image {number}"
    try:
        if isinstance(image, bytes):
            data = image
        elif isinstance(image, str) and image.startswith("data:"):
            data = base64.b64decode(image.partition(",")[2])
        else:
            name = f"the image {os.fspath(image)!r}"
            with open(image, "rb") as file:
                data = file.read(MAX_IMAGE_BYTES + 1)
        if len(data) > MAX_IMAGE_BYTES:
            raise InputTooLargeError(f"{name} is over {MAX_IMAGE_BYTES >> 20} MiB; scale it down")
        # For an image that it cannot decode, Codex gives the model an apology and us no sign.
        with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            picture.load()
            # A phone's JPEG with a depth map is an "MPO".
            kind = "jpeg" if picture.format == "MPO" else str(picture.format).lower()
    except PIL.UnidentifiedImageError:
        raise InvalidInputError(f"{name} is not a PNG, JPEG, GIF or WebP image") from None
    except (OSError, ValueError, TypeError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise InvalidInputError(
            f"cannot read {name}: {error}; give a file's path, its bytes or a data URL"
        ) from None
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
