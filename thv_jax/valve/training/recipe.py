"""Training of the valve's segmentation network, on ROI crops and on a search's wider crops."""

from collections.abc import Mapping
from typing import ClassVar

from thv_jax.data.batches import Sampler
from thv_jax.models.store import Model
from thv_jax.valve.tracing.frame import Postprocessing, RoiPreprocessing
from thv_jax.valve.tracing.outline import SUBMODEL_NAME, load_outline_model
from thv_jax.valve.training.roi_sampler import make_roi_sampler
from thv_jax.xray.recipe import WholeFrameRecipe


class RoiRecipe(WholeFrameRecipe):
    """Trains a network that segments struts at any scale and predicts a valve's presence."""

    sections: ClassVar = {
        **WholeFrameRecipe.sections,
        "model.preprocessing": RoiPreprocessing,
        "model.postprocessing": Postprocessing,
    }

    def sampler(self) -> Sampler:
        super().sampler()  # validates the sizes against the network
        return make_roi_sampler(self.section("crop"), self.section("model.preprocessing"))

    def companions(self) -> Mapping[str, Model]:
        return {SUBMODEL_NAME: load_outline_model()}
