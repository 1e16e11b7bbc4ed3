"""Starts the command."""

import gc
import os


def main() -> None:
    # We use the cores ourselves. BLAS would start idle threads of its own as numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nothing that the imports create is garbage, so spare the collector from searching it.
    gc.disable()
    try:
        from .command.cli import run
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    gc.freeze()
    gc.enable()
    run()


if __name__ == "__main__":
    main()
