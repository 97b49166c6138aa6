import jax

from thv_jax import runtime


def test_cache_compilations_tolerates_unwritable_directory(tmp_path, monkeypatch, request):
    previous = jax.config.values["jax_compilation_cache_dir"]
    request.addfinalizer(lambda: jax.config.update("jax_compilation_cache_dir", previous))
    jax.config.update("jax_compilation_cache_dir", None)
    (tmp_path / "home").write_text("")  # permissions do not stop root, but a file does
    monkeypatch.setenv("THV_CACHE_DIR", str(tmp_path / "home/.cache"))
    runtime.cache_compilations()
    assert jax.config.values["jax_compilation_cache_dir"] is None
