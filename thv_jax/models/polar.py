"""The single-pass lumen network: one polar frame in, every radius out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from thv_jax.models.unet import CompactUNet, depth_to_space, transfer_block_params

_DEPTH_PATCH = 8
_STRUT_PATCH = (2, 4)  # cells of the heat map to each patch: every A-line, every second depth
_STRUT_BIAS = -3.0  # struts are rarer still than the wall


class WallEstimate(NamedTuple):
    """The outputs of a lumen network, for polar frames [B, 2·rays, depth].

    Attributes:
        depth_logits: [B, rays, depth], the logits of the wall's depth on each ray.
        finding_logits: [B, findings], the logit of each frame class, such as a side branch.
        strut_logits: [B, 2·rays, depth / 2], a heat map of struts. None without `stents`.
        stent_logit: [B], the logit that the frame shows a stent. None without `stents`.
    """

    depth_logits: jax.Array
    finding_logits: jax.Array
    strut_logits: jax.Array | None = None
    stent_logit: jax.Array | None = None


class PolarNet(nn.Module):
    """Maps polar frames [B, 2·rays, depth] to a distribution over depth for each ray.

    Every convolution is circular in angle, so there is no seam.
    """

    widths: Sequence[int]
    down_blocks: Sequence[int]
    up_blocks: Sequence[int]
    findings: int
    stents: bool = False

    @nn.nowrap
    def _build_unet(self, **module_options: Any) -> CompactUNet:
        """Returns the U-Net backbone. Each of its output cells holds the logits of every head."""
        stent_channels = self.stents * (1 + _STRUT_PATCH[0] * _STRUT_PATCH[1])
        return CompactUNet(
            self.widths,
            self.down_blocks,
            self.up_blocks,
            patch=(2, _DEPTH_PATCH),
            output_patch=(1, _DEPTH_PATCH + self.findings + stent_channels),
            circular_rows=True,
            **module_options,
        )

    @nn.compact
    def __call__(self, polar: jax.Array) -> WallEstimate:
        batch, a_lines, depth = polar.shape
        x = self._build_unet()(polar)
        x = x.reshape(batch, a_lines // 2, depth // _DEPTH_PATCH, -1).astype(jnp.float32)
        end = _DEPTH_PATCH + self.findings + self.stents
        # A class that is present in any cell is present in the frame: a soft maximum over cells.
        frame_logits = nn.logsumexp(x[..., _DEPTH_PATCH:end], axis=(1, 2)) - jnp.log(
            x.shape[1] * x.shape[2]
        )
        wall = x[..., :_DEPTH_PATCH].reshape(batch, -1, depth)
        if not self.stents:
            return WallEstimate(wall, frame_logits)
        struts = depth_to_space(x[..., end:], *_STRUT_PATCH)[..., 0] + _STRUT_BIAS
        return WallEstimate(wall, frame_logits[:, :-1], struts, frame_logits[:, -1])

    def is_extension_of(self, source: PolarNet) -> bool:
        """Whether this network equals `source`, apart from added blocks or stent outputs."""
        return (
            (tuple(source.widths), source.findings) == (tuple(self.widths), self.findings)
            and source.stents <= self.stents
            and source._build_unet(parent=None).get_block_names().keys()
            <= self._build_unet(parent=None).get_block_names().keys()
        )

    def extend_params(self, source: PolarNet, source_params: Any, random_params: Any) -> Any:
        """Extends `source_params` with `random_params`, without changing the wall's logits.

        That holds because a new residual block is the identity, and new outputs come last.
        """
        ((name, random_unet_params),) = random_params.items()
        source_unet, unet = source._build_unet(parent=None), self._build_unet(parent=None)
        deepened = transfer_block_params(source_params[name], source_unet, unet, random_unet_params)
        widened = jax.tree.map(
            lambda old, new: jnp.asarray(new).at[..., : old.shape[-1]].set(old),
            deepened,
            random_unet_params,
        )
        return {name: widened}


def compute_depth_quantile(depth_logits: jax.Array, level: float) -> jax.Array:
    """Returns a quantile of each ray's distribution, as a fraction of the depth, to sub-bin.

    The median minimises the expected radial error, and unlike the mean it does not fall between
    two candidate walls.
    """
    mass = nn.softmax(depth_logits)
    mass_before = jnp.cumsum(mass, axis=-1) - mass
    return jnp.clip((level - mass_before) / (mass + 1e-12), 0, 1).mean(axis=-1)
