"""A recipe defines how one kind of network is trained. A task chooses one for each config."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
from ml_collections import ConfigDict

from thv_jax import metrics, registry
from thv_jax.data.batches import Sampler
from thv_jax.data.example import Example
from thv_jax.errors import UserError
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model
from thv_jax.models.unet import CompactUNet, transfer_block_params
from thv_jax.training.step import Batch
from thv_jax.utils import settings

# Applies the network with its weights, in the run's precision, and returns float32.
Forward = Callable[..., Any]
# Far from the small numbers that `jax.random.split` folds in, so the two never share a key.
_EXTRA_AUGMENTATION_STREAM = 1 << 20


class Recipe(abc.ABC):
    """The samples, the loss and the validation score of the network that a config describes.

    A subclass defines `input_shape`, `sampler` and `losses`. The other methods have defaults.

    Args:
        config: The run's config.

    Attributes:
        config: The run's config.
        spec: Its `model` section.
        task: The `Task` that `model.task` names.
    """

    # The dataclass that reads each section of the config. Their fields are the recipe's settings.
    sections: ClassVar[Mapping[str, type]] = {}
    # Functions of (outputs, targets, settings...) that `loss.name` can choose. The first is the
    # default, and `registry.losses` adds a researcher's own.
    built_in_losses: ClassVar[Mapping[str, Callable[..., jax.Array]]] = {}
    score_name: ClassVar[str] = "dice"

    def __init__(self, config: ConfigDict) -> None:
        self.config, self.spec = config, ModelSpec.from_config(config)
        # From the registry, because task.py depends on this module and imports go one way.
        self.task = registry.tasks.find_entry(self.spec.task)()

    @property
    @abc.abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input of the network, from which its weights are initialised."""

    @abc.abstractmethod
    def sampler(self) -> Sampler:
        """Returns the sampler that converts examples to training samples of one fixed shape."""

    def augment(self, key: jax.Array, sample: Batch) -> Batch:
        """Augments one sample at random, on the device.

        Args:
            key: The sample's random key.
            sample: The sampler's arrays, without a batch axis.

        Returns:
            The augmented arrays.
        """
        return sample

    @abc.abstractmethod
    def losses(self, forward: Forward, batch: Batch, keys: jax.Array) -> jax.Array:
        """Computes the loss of each example of an augmented batch.

        Args:
            forward: Applies the network to inputs [B, *input_shape].
            batch: The sampler's arrays, each [B, ...].
            keys: A random key for each example, [B].

        Returns:
            The losses, [B].
        """

    def score(self, model: Model, example: Example) -> float:
        """Scores a model on one validation example.

        Args:
            model: The model, with the weights to validate.
            example: The labelled frame.

        Returns:
            The score. Higher is better, and NaN is excluded from the mean. By default it is the
                Dice of the mask that `segment` would write. A frame with an empty label scores 1 if
                the prediction is empty too, and otherwise 0.
        """
        masks = self.task.predict(model, example).mask, example.mask
        mask, label = (self.task.scoring.to_square_pixels(array, example) for array in masks)
        if not label.any():
            return float(not mask.any())
        return float(metrics.overlap_scores(mask, label)["dice"])

    def companions(self) -> Mapping[str, Model]:
        """Returns the submodels, not trained in this run, that its model needs, by name."""
        return {}

    def learning_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Filters `values`, by dotted name, to the settings that can affect the weights."""
        return {
            name: value
            for name, value in values.items()
            if not name.startswith("model.postprocessing.")
        }

    def starting_params(self, start: Model, random_params: Callable[[], Any]) -> Any:
        """Adapts the weights of the model that `init_from` names to this recipe's network.

        Args:
            start: That model.
            random_params: Returns randomly initialised weights, for layers that `start` lacks.

        Returns:
            The weights to fine-tune.

        Raises:
            UserError: If the networks differ in more than their numbers of residual blocks.
        """
        if start.spec.network["name"] != self.spec.network["name"]:
            raise self._make_mismatch_error(
                "name", start.spec.network["name"], self.spec.network["name"]
            )
        source_network, target_network = start.spec.build_network(), self.spec.build_network()
        source_fields, target_fields = vars(source_network), vars(target_network)
        differing = [
            name
            for name in settings.get_defaults(type(target_network))
            if source_fields[name] != target_fields[name]
        ]
        if not differing:
            return start.params
        both_unets = isinstance(source_network, CompactUNet) and isinstance(
            target_network, CompactUNet
        )
        for name in differing:
            if not (both_unets and name in ("down_blocks", "up_blocks")):
                raise self._make_mismatch_error(name, source_fields[name], target_fields[name])
        return transfer_block_params(start.params, source_network, target_network, random_params())

    def _make_mismatch_error(self, name: str, source_value: Any, target_value: Any) -> UserError:
        return UserError(
            f"{self.config.init_from} has a different network: its {name} is {source_value}, "
            f"not {target_value}. Set --config.model.network.{name} to match."
        )

    def section(self, name: str) -> Any:
        """Returns the config's section `name`, as its dataclass in `sections`."""
        return settings.parse_section(self.sections[name], self._get_section_values(name))

    def _get_section_values(self, section: str) -> Any:
        return functools.reduce(
            lambda part, key: part.get(key, {}), section.split("."), self.config
        )

    def _get_chosen_functions(self) -> dict[str, Callable[..., Any]]:
        """Returns the functions that the config selects by name, keyed by section."""
        functions = {}
        if loss := self._get_section_values("loss").get(
            "name", next(iter(self.built_in_losses), "")
        ):
            functions["loss"] = registry.losses.find_entry(loss, self.built_in_losses)
        if extra := self._get_section_values("augment").get("extra"):
            functions["augment"] = registry.augmentations.find_entry(extra)
        return functions

    def _bind_chosen_function(self, section: str) -> Callable[..., Any]:
        """Returns the function that `section` selects, with that section's settings bound."""
        function = self._get_chosen_functions()[section]
        return functools.partial(
            function,
            **settings.select_arguments(function, self._get_section_values(section), skip=2),
        )

    def chosen_loss(self, outputs: Any, targets: Any) -> jax.Array:
        """Computes the loss that `loss.name` selects, with its settings."""
        loss: jax.Array = self._bind_chosen_function("loss")(outputs, targets)
        return loss

    def compute_example_losses(self, forward: Forward, batch: Batch, keys: jax.Array) -> jax.Array:
        """Returns each example's loss, after the built-in augmentation and `augment.extra`."""
        batch = jax.vmap(self.augment)(keys, batch)
        if "augment" in self._get_chosen_functions():
            extra_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, _EXTRA_AUGMENTATION_STREAM)
            batch = {**batch, **jax.vmap(self._bind_chosen_function("augment"))(extra_keys, batch)}
        return self.losses(forward, batch, keys)

    def get_known_settings(self) -> dict[str, Any]:
        """Returns the default of every setting that this recipe reads, by dotted name."""
        network = registry.networks.find_entry(self.spec.network["name"])
        functions = self._get_chosen_functions()
        consumers: list[tuple[str, Callable[..., Any], int]] = [("model.network", network, 0)]
        consumers += [(section, section_type, 0) for section, section_type in self.sections.items()]
        consumers += [(section, function, 2) for section, function in functions.items()]
        names = {"model.network.name": settings.REQUIRED, "augment.extra": ""}
        names["loss.name"] = next(iter(self.built_in_losses), "")
        return names | {
            f"{section}.{name}": default
            for section, consumer, skip in consumers
            for name, default in settings.get_defaults(consumer, skip).items()
        }
