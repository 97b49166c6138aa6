"""Inference: finds, segments and tracks a valve, and estimates its outline."""

from thv_jax.valve.tracing.frame import trace_valve

__all__ = ["trace_valve"]
