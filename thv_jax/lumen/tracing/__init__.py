"""Inference: from OCT images to lumen radii, struts and flags."""

from thv_jax.lumen.tracing.frame import trace_lumen, with_neighbours

__all__ = ["trace_lumen", "with_neighbours"]
