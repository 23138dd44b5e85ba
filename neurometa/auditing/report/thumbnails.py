"""Small pictures of rows, as data URLs. Only the rows that the report shows are ever read."""

import base64
import io
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from neurometa.core.predictions import Predictions
from neurometa.errors import InputError
from neurometa.support.arrays import Array, to_numpy
from neurometa.support.rows import LazyRows

_LARGEST = (480, 96)
_CHANNELS = (1, 3, 4)


def images_by_row(images: Any, predictions: Predictions) -> Any:
    """The images as passed, or if there is one for each scene of boxes, each row's among them."""
    rows, ids = len(predictions), predictions.scenes
    is_sized, is_mapping = hasattr(images, "__len__"), isinstance(images, Mapping)
    has_boxes = ids is not None and "boxes" in predictions.context
    if images is None or (is_sized and len(images) == rows and not (is_mapping and has_boxes)):
        return images
    if ids is None or not (is_sized and has_boxes):
        raise InputError(f"`images` must hold one image for each of the {rows:,} rows.")
    places = images if is_mapping else range(len(images))
    names, numbers = np.unique(ids, return_inverse=True)
    for name in (name for name in names.tolist() if name not in places):
        raise InputError(
            f"`images` has none for scene {name!r}. Pass one for each row, or a list or mapping "
            "in which to look up each scene's id."
        )
    if is_mapping:
        return LazyRows([images[name] for name in names.tolist()], numbers)
    return LazyRows(images, ids)


def thumbnail(images: Any, row: int) -> str | None:
    return None if images is None else data_url(picture_of(images, row), _LARGEST, "PNG")


def data_url(picture: Any, largest: tuple[int, int], kind: str) -> str:
    small, encoded = picture.convert("RGB") if kind == "JPEG" else picture.copy(), io.BytesIO()
    small.thumbnail(largest)
    small.save(encoded, kind)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def picture_of(images: Any, row: int) -> Any:
    """From a file, a PIL image, an array, a tensor, or a dataset's (image, label) pair."""
    from PIL import Image

    source = images[row]
    if isinstance(source, tuple):
        source = source[0]
    if isinstance(source, str | PathLike):
        try:
            with Image.open(source) as file:
                picture = file.convert("RGB")
        except OSError as error:
            raise InputError(f"Cannot read the image of row {row}: {error}.") from error
    elif isinstance(source, Image.Image):
        picture = source.convert("RGB")
    else:
        picture = Image.fromarray(_pixels(to_numpy(source, "the images"), row))
    return picture


def _pixels(array: Array, row: int) -> Array:
    """Bytes, with channels last. Several pictures of one row, as of its slots, go side by side."""
    if array.ndim not in (2, 3, 4) or not array.size or array.dtype.kind not in "fiub":
        raise InputError(
            f"The image of row {row} must be a file, a PIL image or an array of pixels, not "
            f"{array.dtype} values of shape {array.shape}."
        )
    if array.dtype != np.uint8:
        # Normalised tensors have no fixed range, so each picture is stretched over its own.
        values = np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)
        array = (255 * (values - values.min()) / (np.ptp(values) or 1)).round().astype(np.uint8)
    if array.ndim == 4 or (array.ndim == 3 and not {*array.shape[::2]} & {*_CHANNELS}):
        return np.hstack([_pixels(part, row) for part in array])
    if array.ndim == 3 and array.shape[-1] not in _CHANNELS:
        array = np.moveaxis(array, 0, -1)
    return array[..., 0] if array.shape[2:] == (1,) else array
