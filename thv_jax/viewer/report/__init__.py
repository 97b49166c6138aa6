"""The last step of `segment`: writes a case's masks, tables, movies and report.html."""

from thv_jax.viewer.report.writer import ResultWriter

__all__ = ["ResultWriter"]
