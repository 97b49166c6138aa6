"""Frames and masks as a page shows them."""

import base64
import io
from typing import Any

import cv2
import numpy as np
from PIL import Image

from thv_jax.io.images.image_files import to_grey
from thv_jax.viewer.redaction import redact_image

PREDICTION_COLOUR, LABEL_COLOUR, OVERLAP_COLOUR = (255, 80, 60), (60, 160, 255), (255, 225, 60)
_PAGE_BUDGET_BYTES = 15_000_000  # for all images, before base64 adds a third


def convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """8-bit pixels as they are; deeper ones stretched to fill 8 bits."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = np.quantile(pixels[::4, ::4], (0.001, 0.999))
    return np.asarray(np.clip((pixels - low) * (255 / max(high - low, 1e-12)), 0, 255), np.uint8)


def shrink_image(pixels: np.ndarray, max_side: int) -> np.ndarray:
    """8-bit pixels, shrunk if need be until the longer side is `max_side`."""
    scale = max_side / max(pixels.shape[:2])
    if scale >= 1:
        return pixels
    size = (max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale)))
    # Interpolation is several times as fast as averaging, and down to a half it skips no pixel.
    return cv2.resize(
        pixels, size, interpolation=cv2.INTER_LINEAR if scale > 0.5 else cv2.INTER_AREA
    )


def compute_preview_side(frame_count: int) -> int:
    """The longer side of each image in a page, which falls for long sequences."""
    return int(np.clip(512 * np.sqrt(600 / frame_count), 96, 1024))


def encode_data_uri(image_format: str, content: bytes) -> str:
    """An image file of this `image_format`, such as "png", as an address that a page can embed."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_jpeg(pixels: np.ndarray, frame_count: int = 1) -> bytes:
    """A JPEG of the best quality at which `frame_count` of them fit in a page's budget."""
    pixels = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    for quality in (85, 60, 35, 15) if frame_count <= 300 else (60, 35, 15):
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        if encoded.size * frame_count <= _PAGE_BUDGET_BYTES:
            break
    return encoded.tobytes()


def encode_jpeg_uri(pixels: np.ndarray) -> str:
    """Grey or RGB pixels as a JPEG that a page can embed."""
    return encode_data_uri("jpeg", encode_jpeg(pixels))


def encode_mask(mask: np.ndarray) -> dict[str, Any] | None:
    """A mask's bounding box, and that part of it as a PNG that is clear where the mask is not."""
    left, top, width, height = box = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return None
    file = io.BytesIO()
    cropped = Image.fromarray(mask[top : top + height, left : left + width])
    cropped.save(file, "png", transparency=0, compress_level=3)
    return {"box": box, "image": encode_data_uri("png", file.getvalue())}


def draw_overlay(
    image: np.ndarray, prediction: np.ndarray | None, label: np.ndarray | None, outline: bool
) -> np.ndarray:
    """An RGB image with the prediction in red, the label in blue and both in yellow."""
    canvas = cv2.cvtColor(convert_to_uint8(to_grey(image)), cv2.COLOR_GRAY2RGB)
    masks = [
        np.zeros(canvas.shape[:2], bool) if mask is None else mask for mask in (prediction, label)
    ]
    if outline:
        kernel = np.ones((2 + max(canvas.shape) // 300,) * 2, np.uint8)
        masks = [
            cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, kernel) > 0 for mask in masks
        ]
    for mask, colour in zip(
        (*masks, masks[0] & masks[1]),
        (PREDICTION_COLOUR, LABEL_COLOUR, OVERLAP_COLOUR),
        strict=True,
    ):
        canvas[mask] = colour
    return canvas


def build_thumbnail(
    image: np.ndarray, prediction: np.ndarray | None, label: np.ndarray | None, outline: bool
) -> np.ndarray:
    """`draw_overlay` for a report of scores, with burned-in text removed."""
    masks = [mask for mask in (prediction, label) if mask is not None]
    return draw_overlay(
        redact_image(convert_to_uint8(to_grey(image)), masks), prediction, label, outline
    )
