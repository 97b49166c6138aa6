"""Several trained networks as one, with optional test-time augmentation.

An ensemble has the inputs and outputs of its members, so it can replace any of them. Probabilities
are averaged, not logits. One overconfident member then cannot overrule the others, and where they
disagree, the result has low confidence.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from thv_jax.models.spec import build_network

_EPSILON = 1e-37  # keeps the logarithm of an underflowed probability finite


def combine_member_params(params: Sequence[Any]) -> dict[str, Any]:
    """Returns an ensemble's weights from those of its members, under Flax's keys."""
    return {f"members_{index}": member_params for index, member_params in enumerate(params)}


def _average_logits(*logits: jax.Array) -> jax.Array:
    """Returns the logit of the mean probability."""
    positive, negative = (sum(nn.sigmoid(sign * logit) for logit in logits) for sign in (1, -1))
    return jnp.log(positive + _EPSILON) - jnp.log(negative + _EPSILON)


class Ensemble(nn.Module):
    """Averages networks from images [B, H, W] to logits: of pixels, or of the whole image.

    Attributes:
        members: The networks, which must all take the same input.
        mirrored: Whether each also runs on the mirrored input.
    """

    members: Sequence[nn.Module]
    mirrored: bool = False

    # A horizontal flip, as in training. Views that a network was not trained on, such as
    # upside-down angiograms, make its output worse.
    MIRROR_AXIS: ClassVar[int] = 2

    @classmethod
    def from_configs(cls, members: Sequence[Mapping[str, Any]], mirrored: bool = False) -> Self:
        """Builds the ensemble of the networks that these `model.network` sections describe."""
        return cls(tuple(map(build_network, members)), mirrored)

    def __call__(self, inputs: jax.Array, *extra_inputs: Any) -> Any:
        if not self.mirrored:
            return self.average_outputs([member(inputs, *extra_inputs) for member in self.members])
        batch_size, axis, member_outputs = len(inputs), self.MIRROR_AXIS, []
        both_views = jnp.concatenate([inputs, jnp.flip(inputs, axis)])
        for member in self.members:
            outputs = member(both_views, *extra_inputs)
            member_outputs.append(jax.tree.map(lambda x: x[:batch_size], outputs))
            # Maps are mirrored back. Image-level outputs have no spatial axes.
            member_outputs.append(
                jax.tree.map(
                    lambda x: jnp.flip(x[batch_size:], axis) if x.ndim > 2 else x[batch_size:],
                    outputs,
                )
            )
        return self.average_outputs(member_outputs)

    @staticmethod
    def average_outputs(member_outputs: Sequence[Any]) -> Any:
        return jax.tree.map(_average_logits, *member_outputs)


class PolarEnsemble(Ensemble):
    """Averages networks from polar frames to a `WallEstimate`."""

    MIRROR_AXIS: ClassVar[int] = 1  # the angle; depth has a direction

    @staticmethod
    def average_outputs(member_outputs: Sequence[Any]) -> Any:
        if any(estimate.strut_logits is None for estimate in member_outputs):  # `stents=False`
            member_outputs = [
                estimate._replace(strut_logits=None, stent_logit=None)
                for estimate in member_outputs
            ]
        mixture = sum(nn.softmax(estimate.depth_logits) for estimate in member_outputs) / len(
            member_outputs
        )
        return Ensemble.average_outputs(member_outputs)._replace(
            depth_logits=jnp.log(mixture + _EPSILON)
        )


class WindowEnsemble(PolarEnsemble):
    """Averages the lumen paper's networks, which give one radius for a window of A-lines."""

    @property
    def window(self) -> int:
        return int(self.members[0].window)

    @staticmethod
    def average_outputs(member_outputs: Sequence[Any]) -> Any:
        return sum(member_outputs) / len(member_outputs)
