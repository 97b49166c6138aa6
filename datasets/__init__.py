"""The TFDS builders. Importing this package registers them as "angiography" and "ivoct"."""

from thv_jax.datasets.angiography import Angiography
from thv_jax.datasets.ivoct import Ivoct

__all__ = ["Angiography", "Ivoct"]
