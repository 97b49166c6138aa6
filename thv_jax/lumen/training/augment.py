"""On-device augmentation of a polar frame and its radii. Depths are fractions of the field."""

import dataclasses

import jax
import jax.numpy as jnp

Sample = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The settings under `augment_sample`."""

    warp: float = 0.0  # how far the wall is moved in and out
    contrast: float = 0.0  # how much the tone curve, the illumination and the noise vary
    other_field_share: float = 0.0  # of the frames of known spacing, zoomed to a field within:
    field_mm: tuple[float, float] = (4.5, 11.0)
    painted_stent_share: float = 0.0  # of the real frames known to have no struts


def _warp_depth(key: jax.Array, sample: Sample, warp: float) -> Sample:
    """Zooms, and moves the wall in and out around a fixed catheter. Shadows stay radial."""
    polar, radii, zoom = sample["polar"], sample["radii"], sample["zoom"]
    a_lines, depth = polar.shape
    sizes, phases = jax.random.uniform(key, (2, 3, 1))

    def compute_bin_centres(count: int) -> jax.Array:
        return (jnp.arange(count) + 0.5) / count

    def compute_source_edges(turns: jax.Array) -> jax.Array:
        waves = sizes * jnp.cos(2 * jnp.pi * (jnp.arange(3)[:, None] * turns + phases))
        edges = jnp.arange(depth + 1) / depth / zoom
        return edges + warp * waves.mean(axis=0)[:, None] * jnp.clip(edges - 0.1, 0, 0.4)

    def warp_depths(depths: jax.Array, turns: jax.Array) -> jax.Array:
        edges = compute_source_edges(turns)
        return jnp.clip((depths[:, None] - edges[:, :-1]) / jnp.diff(edges), 0, 1).mean(axis=1)

    edges = compute_source_edges(compute_bin_centres(a_lines))
    source_positions = (edges[:, 1:] + edges[:, :-1]) / 2 * depth + 0.5
    # Shrinking would alias the speckle.
    padded = jnp.pad(polar, ((0, 0), (2, 2)))
    blur = jnp.clip(1 - zoom, 0, 0.5) / 2
    padded = (1 - 2 * blur) * padded[:, 1:-1] + blur * (padded[:, 2:] + padded[:, :-2])
    lower_indices = jnp.floor(source_positions)
    near, far = (
        jnp.take_along_axis(padded, (lower_indices + i).astype(int), 1, mode="clip") for i in (0, 1)
    )
    turns, depths = sample["struts"].T
    depths = warp_depths(depths, turns + 0.5 / len(radii))
    return {
        **sample,
        "polar": near + (far - near) * (source_positions - lower_indices),
        "radii": warp_depths(radii, compute_bin_centres(len(radii))),
        "struts": jnp.stack([turns, jnp.where((depths > 0) & (depths < 1), depths, -1)], axis=1),
    }


def _rotate_and_flip(key: jax.Array, sample: Sample) -> Sample:
    rays = len(sample["radii"])
    shift_key, flip_key = jax.random.split(key)
    shift, flip = jax.random.randint(shift_key, (), 0, rays), jax.random.bernoulli(flip_key)

    def reorder_rows(array: jax.Array) -> jax.Array:
        count = len(array)
        order = (jnp.arange(count) + shift * (count // rays)) % count
        return jnp.take(array, jnp.where(flip, order[::-1], order), axis=0, mode="clip")

    turns = sample["struts"][:, 0] - shift / rays
    return {
        **sample,
        **{name: reorder_rows(sample[name]) for name in ("polar", "radii", "weight")},
        "struts": sample["struts"].at[:, 0].set(jnp.where(flip, -1 / rays - turns, turns) % 1),
    }


def _perturb_intensity(key: jax.Array, sample: Sample, strength: float) -> Sample:
    """Imitates another console: its tone curve, noise, uneven light and catheter rings."""
    level_key, noise_key = jax.random.split(key)
    gamma, gain, dimming, phase, rings, noise = jax.random.uniform(level_key, (6,), minval=-1)
    polar = jnp.maximum(sample["polar"], 0) ** jnp.exp(strength * gamma)
    a_lines, depth = polar.shape
    angle = 2 * jnp.pi * (jnp.arange(a_lines)[:, None] / a_lines + phase)
    polar *= jnp.exp(0.5 * strength * gain) * (1 - strength * dimming**2 * (1 + jnp.cos(angle)) / 2)
    inner = jnp.arange(depth) < 0.85 * depth * sample["radii"].min()
    polar *= jnp.where(inner, jnp.exp(2 * strength * rings), 1)
    added_noise = (
        jax.random.uniform(noise_key, polar.shape) * 0.3 * strength * jnp.maximum(noise, 0)
    )
    return {**sample, "polar": polar + added_noise}


def augment_sample(key: jax.Array, sample: Sample, config: Augmentation) -> Sample:
    """Randomly zooms, warps, rotates and tone-maps a sample's frame, and transforms its labels."""
    warp_key, rotation_key, intensity_key = jax.random.split(key, 3)
    sample = _rotate_and_flip(rotation_key, _warp_depth(warp_key, sample, config.warp))
    return _perturb_intensity(intensity_key, sample, config.contrast)
