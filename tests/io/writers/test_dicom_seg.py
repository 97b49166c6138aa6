import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import uid

from tests.helpers import make_line_mask, make_noise, write_dicom
from thv_jax.io.writers.dicom_seg import write_segmentation
from thv_jax.io.writers.segment_kind import PHYSICAL_OBJECT, SegmentKind

# An independent reader. `make setup` installs it without its compiled codec.
highdicom = pytest.importorskip("highdicom")

KIND = SegmentKind("Valve frame", PHYSICAL_OBJECT, ("25510005", "Heart valve prosthesis"))
MASKS = np.array([make_line_mask(seed, (30, 31)) > 0 for seed in range(3)])


def write_test_segmentation(directory, file_count, frame_count):
    series = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    pixels = [make_noise(seed, (30, 31)) for seed in range(frame_count)]
    sources = [write_dicom(directory / str(n), pixels, **series) for n in range(file_count)]
    write_segmentation(
        directory / "seg.dcm", sources, iter(MASKS[: file_count * frame_count]), KIND
    )
    return [pydicom.dcmread(source).SOPInstanceUID for source in sources]


@pytest.mark.parametrize("frame_count", [1, 3])
def test_write_segmentation_references_source_frames(tmp_path, frame_count):
    (instance,) = write_test_segmentation(tmp_path, 1, frame_count)
    stored = highdicom.seg.segread(tmp_path / "seg.dcm")
    masks = stored.get_pixels_by_source_frame(instance, list(range(1, frame_count + 1)))
    np.testing.assert_array_equal(masks[..., 0], MASKS[:frame_count])


@pytest.mark.parametrize("file_count", [1, 3])
def test_write_segmentation_references_source_instances(tmp_path, file_count):
    instances = write_test_segmentation(tmp_path, file_count, 1)
    masks = highdicom.seg.segread(tmp_path / "seg.dcm").get_pixels_by_source_instance(instances)
    np.testing.assert_array_equal(masks[..., 0], MASKS[:file_count])


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed.")
@pytest.mark.parametrize(("file_count", "frame_count"), [(1, 1), (1, 3), (3, 1)])
def test_write_segmentation_passes_dciodvfy(tmp_path, file_count, frame_count):
    write_test_segmentation(tmp_path, file_count, frame_count)
    report = subprocess.run(["dciodvfy", tmp_path / "seg.dcm"], capture_output=True, text=True)
    assert "Segmentation" in report.stderr
    assert [line for line in report.stderr.splitlines() if line.startswith("Error")] == []


def test_write_segmentation_copies_patient_in_any_character_set(tmp_path):
    patient = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"}
    source = write_dicom(tmp_path / "IM1", [make_noise(0, (30, 31))], **patient)
    write_segmentation(tmp_path / "seg.dcm", [source], iter(MASKS[:1]), KIND)
    segmentation = pydicom.dcmread(tmp_path / "seg.dcm")
    assert segmentation.PatientName == "Müller^Zoë"
    assert segmentation.StudyInstanceUID == pydicom.dcmread(source).StudyInstanceUID
