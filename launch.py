"""The command line from a checkout. Installed, the same program is `thv`."""

from thv_jax.cli.main import run

if __name__ == "__main__":
    run()
