"""Starts the command."""

import os


def main() -> None:
    # We use the cores ourselves. BLAS would start idle threads of its own as numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from .cli import run

    run()


if __name__ == "__main__":
    main()
