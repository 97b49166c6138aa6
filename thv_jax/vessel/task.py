"""The vessel task. It has no simulator and no bundled model, so it learns from labels alone."""

from thv_jax.io.writers.segment_kind import ANATOMICAL_STRUCTURE, SegmentKind
from thv_jax.xray.task import WholeFrameTask


class VesselTask(WholeFrameTask):
    segment_kind = SegmentKind(
        "Coronary arteries", ANATOMICAL_STRUCTURE, ("41801008", "Coronary artery")
    )
