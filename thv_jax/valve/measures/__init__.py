"""A valve's lengths, stages and flags, for one frame or a whole cine."""

from thv_jax.valve.measures.lengths import measure_valve

__all__ = ["measure_valve"]
