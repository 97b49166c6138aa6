import jax
import numpy as np
import pytest

from thv_jax.experiments.problem import get_recipe
from thv_jax.models.polar import PolarNet, compute_depth_quantile
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import BUNDLED_MODELS, load_model
from thv_jax.models.unet import CompactUNet, transfer_block_params
from thv_jax.workflows.config_files import load_config


@pytest.mark.parametrize(
    ("name", "count"), [("valve_paper", 31_030_593), ("lumen_paper", 6_304_121)]
)
def test_paper_networks_have_published_parameter_count(name, count):
    config = load_config(name)
    dummy_input = np.zeros((1, *get_recipe(config).input_shape), np.float32)
    shapes = jax.eval_shape(
        ModelSpec.from_config(config).build_network().init, jax.random.key(0), dummy_input
    )
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count


def test_polar_net_is_equivariant_to_rotation():
    network, rng = PolarNet((8, 8), (1, 1), (1,), findings=3), np.random.default_rng(0)
    polar = rng.random((1, 200, 32), np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), polar)
    params = jax.tree.map(lambda s: rng.normal(0, 0.1, s.shape).astype(np.float32), shapes)
    original, rotated = (
        jax.jit(network.apply)(params, np.roll(polar, shift, 1)) for shift in (0, 52)
    )
    np.testing.assert_allclose(
        np.roll(original.depth_logits, 26, 1), rotated.depth_logits, atol=1e-4
    )


def test_depth_quantile_has_sub_bin_resolution():
    logits = np.log([1e-9, 0.25, 0.75, 1e-9])
    assert float(compute_depth_quantile(logits, 0.5)) == pytest.approx((2 + 1 / 3) / 4, abs=1e-5)


@pytest.mark.weights
@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_models_match_their_configs(name):

    assert load_model(name).spec == ModelSpec.from_config(load_config(name))


def test_transfer_block_params_preserves_outputs():
    shallow = CompactUNet((8, 8, 12), (1, 1, 1), (0, 1))
    deep = CompactUNet((8, 8, 12), (1, 2, 3), (1, 2))
    rng = np.random.default_rng(0)
    images = rng.normal(size=(1, 32, 32)).astype(np.float32)
    params, random_params = (
        jax.jit(n.init)(jax.random.key(0), images)["params"] for n in (shallow, deep)
    )
    params = jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape).astype(np.float32), params)
    deep_params = transfer_block_params(params, shallow, deep, random_params)
    np.testing.assert_allclose(
        jax.jit(deep.apply)({"params": deep_params}, images),
        jax.jit(shallow.apply)({"params": params}, images),
        atol=1e-4,
    )
    restored_params = transfer_block_params(deep_params, deep, shallow, None)
    jax.tree.map(np.testing.assert_array_equal, restored_params, params)
