import numpy as np
import pytest
from scipy import ndimage

from tests.helpers import centre_valve, make_noise, write_image
from thv_jax.errors import UserError
from thv_jax.valve.simulator import anatomy, grammar, scene
from thv_jax.valve.simulator.backgrounds import list_background_files
from thv_jax.valve.simulator.cines import ValveSimulator, ValveSimulatorSettings
from thv_jax.valve.simulator.evaluation_families import EVALUATION_FAMILIES
from thv_jax.valve.simulator.implants import LATTICE_SAMPLERS
from thv_jax.valve.simulator.tubes import add_tubes
from thv_jax.workflows.config_files import load_config


@pytest.mark.parametrize("width_px", [0.6, 1.0, 2.3, 4.0])
def test_add_tubes_labels_wire_width_with_minimum_of_one_pixel(width_px):
    widths = []
    for angle in np.random.default_rng(0).uniform(0, np.pi, 20):
        density, label = np.zeros((160, 160), np.float32), np.zeros((160, 160), bool)
        half_length = 70 * np.array([[np.cos(angle), np.sin(angle)]])
        add_tubes(density, 80.3 - half_length, 80.3 + half_length, width_px, 0.5, label)
        widths.append(label.sum() / 140)
        assert ndimage.label(label, np.ones((3, 3)))[1] == 1
        # The shadow of a cylinder.
        assert density.sum() == pytest.approx(0.5 * np.pi / 4 * width_px * 140, rel=1e-3)
    assert np.mean(widths) == pytest.approx(max(width_px, 1), rel=0.03)


@pytest.mark.parametrize("family", LATTICE_SAMPLERS)
def test_render_frame_label_matches_true_height_and_dark_struts(family):
    patient = scene.sample_patient(np.random.default_rng(1), [], [family])
    patient = centre_valve(patient, spacing_mm=0.2, rotation_rad=0.0, tilt_rad=0.0)
    rendered = scene.render_frame(patient, "expanded", 0.5, 0.0)
    image, label, geometry = (
        rendered.image,
        rendered.label,
        rendered.valves[0].compute_true_geometry(),
    )
    assert np.ptp(np.nonzero(label)[0]) * 0.2 == pytest.approx(
        geometry["left_height_mm"] / patient.valve.lattice.crown, abs=2.0
    )
    beside = ndimage.binary_dilation(label, iterations=3) & ~ndimage.binary_dilation(label)
    assert image[label].mean() < 0.9 * image[beside].mean()


def test_sequence_covers_all_stages_and_is_reproducible():
    config = load_config("valve").simulator
    first, second = (
        [frame.example for frame in ValveSimulator(config, "test").sequence(0, 20)]
        for _ in range(2)
    )
    assert {e.stage for e in first} >= {"absent", "crimped", "deploying", "expanded", "contrast"}
    assert all(e.mask.any() != (e.stage == "absent") for e in first if e.stage != "crimped")
    np.testing.assert_array_equal([e.image for e in first], [e.image for e in second])
    assert not np.array_equal(
        *(ValveSimulator(config, split).example(0).image for split in ("train", "test"))
    )


@pytest.mark.parametrize("shape", [(300, 300), (512, 700), (1500, 1100)])
def test_sample_real_background_covers_all_angles_at_any_size(shape):
    stripes = np.broadcast_to(150 + 60 * np.sin(np.arange(shape[1]) * 60 / min(shape)), shape)
    rng, angles = np.random.default_rng(0), []
    for _ in range(25):
        background = anatomy.sample_real_background(rng, [stripes.astype(np.uint8)], 128)
        assert background.shape == (128, 128) and 0 < background.min() < background.max() <= 1
        down, across = np.gradient(background)
        angles.append(np.angle(((across + 1j * down) ** 2).sum(), deg=True) / 2)
    assert np.histogram(angles, 6, (-90, 90))[0].all()


def test_background_splits_are_disjoint(tmp_path):
    for index in range(20):
        write_image(tmp_path / f"{index}.png", make_noise(index))
    files = [
        list_background_files(str(tmp_path), split) for split in ("train", "validation", "test")
    ]
    assert all(files) and len(set().union(*files)) == sum(map(len, files)) == 20


def test_background_split_follows_file_numbers_and_duplicates(tmp_path):
    for number in (1, 4, 7, 12, 57, 64):
        write_image(tmp_path / f"{number}.png", make_noise(number))
    write_image(tmp_path / "2.png", make_noise(57))
    write_image(tmp_path / "17.png", make_noise(64))
    expected = {"train": {1, 12}, "validation": {2, 7, 57}, "test": {4, 17, 64}}
    for split, numbers in expected.items():
        assert {int(file.stem) for file in list_background_files(str(tmp_path), split)} == numbers


def test_resolve_families_omits_excluded_and_evaluation_families():
    families = set(ValveSimulatorSettings(excluded_families="barrel, zigzag").resolve_families())
    assert families == LATTICE_SAMPLERS.keys() - {"barrel", "zigzag", *EVALUATION_FAMILIES}
    assert ValveSimulatorSettings(families="petal").resolve_families() == ["petal"]


@pytest.mark.parametrize(("excluded", "message"), [("barel", "'barel'"), ("barrel", "no family")])
def test_resolve_families_rejects_invalid_exclusions(excluded, message):
    with pytest.raises(UserError, match=message):
        ValveSimulatorSettings(families="barrel", excluded_families=excluded).resolve_families()


def test_stack_rows_joins_rings_and_links_at_their_tips():
    ring = grammar.make_ring(9, 1.0, 0.5)
    ends = grammar.stack_rows([ring, grammar.make_links(9, 2.0), ring]).struts.points[:, [0, -1]]
    vertices = {(round(18 * x) % 18, round(4 * y)) for x, y in ends.reshape(-1, 2)}
    # 9 hexagons around a cylinder have 45 edges and 36 vertices.
    assert (len(ends), len(vertices)) == (45, 36)


def test_free_lattices_span_their_recorded_height():
    for seed in range(200):
        lattice = LATTICE_SAMPLERS["free"](np.random.default_rng(seed))
        levels = lattice.struts[..., 1]
        assert (levels.min(), levels.max()) == pytest.approx((0, 1), abs=0.03)


@pytest.mark.parametrize(("family", "is_unsheathed"), [("zigzag", True), ("hourglass", False)])
def test_render_frame_labels_crimped_valve_unless_sheathed(family, is_unsheathed):
    patient = scene.sample_patient(np.random.default_rng(2), [], [family])
    patient = centre_valve(patient, spacing_mm=0.2, rotation_rad=0.0, tilt_rad=0.0)
    crimped, expanded = (
        scene.render_frame(patient, stage, 0, 0).label for stage in ("crimped", "expanded")
    )
    assert crimped.any() == is_unsheathed
    if is_unsheathed:  # it is slimmer, and longer
        (tall, slim), (short, wide) = (np.ptp(np.nonzero(m), axis=1) for m in (crimped, expanded))
        assert slim < 0.5 * wide and tall > 1.1 * short
