"""Augmentation of one square image and its label, on the device."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The settings under `augment`. Each is the maximum change to an image; 0 is off."""

    flip: bool = False
    quarter_turns: bool = False
    rotation_deg: float = 0.0
    zoom: float = 0.0
    translation: float = 0.0  # as a fraction of the side
    contrast: float = 0.0
    noise: float = 0.0
    sharpness: float = 0.0  # at 1, the finest detail is anything from removed to doubled


def _blur_image(image: jax.Array) -> jax.Array:
    """The image under a 5×5 binomial filter, which is a Gaussian with a deviation of 1 pixel."""
    image = jnp.pad(image, 2, "edge")
    for _ in range(2):
        image = (image[:-2] + 2 * image[1:-1] + image[2:]) / 4
        image = (image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]) / 4
    return image


def _warp_pair(key: jax.Array, pair: jax.Array, config: Augmentation) -> jax.Array:
    size = pair.shape[-1]
    rotation, zoom, *shift = jax.random.uniform(key, (4,), minval=-1, maxval=1)
    angle, scale = rotation * jnp.deg2rad(config.rotation_deg), (1 + config.zoom) ** zoom
    cos, sin, middle = scale * jnp.cos(angle), scale * jnp.sin(angle), (size - 1) / 2
    y, x = jnp.indices((size, size)) - middle
    rows = cos * y - sin * x + middle + shift[0] * config.translation * size
    columns = sin * y + cos * x + middle + shift[1] * config.translation * size
    # Mirrored at the edges, so that no blank wedge appears.
    coordinates = [size - 1 - jnp.abs(size - 1 - jnp.abs(c)) for c in (rows, columns)]
    return jnp.stack(
        [map_coordinates(plane, coordinates, order=1, mode="nearest") for plane in pair]
    )


def augment_pair(
    key: jax.Array, image: jax.Array, label: jax.Array, config: Augmentation
) -> tuple[jax.Array, jax.Array]:
    """Warps `image` and `label` alike, and varies the image's contrast, noise and sharpness."""
    warp_key, flip_key, grade_key, noise_key = jax.random.split(key, 4)
    pair = jnp.stack([image, label])
    if config.rotation_deg or config.zoom or config.translation:
        pair = _warp_pair(warp_key, pair, config)
    mirror, rotate_half, transpose = jax.random.bernoulli(flip_key, shape=(3,))
    if config.flip:
        pair = jnp.where(mirror, pair[:, :, ::-1], pair)
    if config.quarter_turns:
        pair = jnp.where(rotate_half, pair[:, ::-1, ::-1], pair)
        pair = jnp.where(transpose, jnp.rot90(pair, axes=(1, 2)), pair)
    image, label = pair
    gain, noise = jax.random.uniform(grade_key, (2,), minval=-1, maxval=1)
    image *= (1 + config.contrast) ** gain
    if config.noise:
        image += config.noise * jnp.maximum(noise, 0) * jax.random.normal(noise_key, image.shape)
    if config.sharpness:  # one vendor smooths its frames, and another enhances their edges
        amount = jax.random.uniform(jax.random.fold_in(grade_key, 1), minval=-1, maxval=1)
        image += config.sharpness * amount * (image - _blur_image(image))
    return image, label
