"""A pullback's areas, lesions and stents."""

from thv_jax.lumen.measures.cross_section import measure_cross_section, measure_pullback

__all__ = ["measure_cross_section", "measure_pullback"]
