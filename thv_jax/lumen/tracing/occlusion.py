"""Interpolates the contour across rays on which the wall is occluded, as behind a guidewire."""

import jax
import jax.numpy as jnp
import numpy as np

_KERNEL_SIGMA_RAYS = 2.5  # the standard deviation of the Gaussian kernel over neighbouring rays


def interpolate_occluded_radii(
    radii: jax.Array, uncertainty: jax.Array, confident_uncertainty: float
) -> jax.Array:
    """Moves each uncertain radius towards a curve through the radii around it.

    A radius whose uncertainty equals `confident_uncertainty` moves half of the way, and one with no
    uncertainty stays. The curve is a weighted local parabola in 1 / radius, which suits a round
    lumen seen from off its centre. No ray moves by more than its own uncertainty.
    """
    ray_count = len(radii)
    offsets = (
        (np.arange(ray_count)[:, None] - np.arange(ray_count) + ray_count // 2) % ray_count
        - ray_count // 2
    ) / _KERNEL_SIGMA_RAYS
    kernels = [
        (np.exp(-(offsets**2) / 2) * offsets**power).astype(np.float32) for power in range(5)
    ]
    weights = (confident_uncertainty / jnp.maximum(uncertainty, confident_uncertainty)) ** 4
    total = weights @ kernels[0]
    m1, m2, m3, m4 = (weights @ kernel / total for kernel in kernels[1:])
    sums = ((weights / radii) @ kernel / total for kernel in kernels[:3])
    # The parabola's value at the ray itself, by Cramer's rule.
    cofactors = (m2 * m4 - m3**2, m2 * m3 - m1 * m4, m1 * m3 - m2**2)
    determinant = cofactors[0] + cofactors[1] * m1 + cofactors[2] * m2
    fitted = determinant / jnp.maximum(
        sum(c * s for c, s in zip(cofactors, sums, strict=True)), 1e-9
    )
    blend_fraction = uncertainty**2 / (uncertainty**2 + confident_uncertainty**2)
    return jnp.clip(
        radii + blend_fraction * jnp.clip(fitted - radii, -uncertainty, uncertainty), 0, 1
    )
