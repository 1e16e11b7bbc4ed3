"""Starts the command."""

import gc
import os
import sys
import warnings
from contextlib import suppress

_THREADS = "OPENBLAS_NUM_THREADS"


def main() -> None:
    # We use the cores ourselves. BLAS would start idle threads of its own as numpy loads.
    is_ours = _THREADS not in os.environ
    os.environ.setdefault(_THREADS, "1")
    # Nothing that the imports create is garbage, so spare the collector from searching it.
    gc.disable()
    # Those of numpy, torch or a user's source are not ours to show.
    warnings.simplefilter("ignore")
    try:
        from .cli.commands import run

        if is_ours:
            del os.environ[_THREADS]  # A traced script must not inherit it.
        gc.freeze()
        gc.set_threshold(20_000)  # Nearly all that a comparison keeps, it needs to the end.
        gc.enable()
        run()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # A traceback would exit 1, which reads as a verdict.
        with suppress(OSError):
            os.write(2, f"Error: compare-accuracy could not go on: {error!r}.\n".encode())
        sys.exit(2)
    finally:
        gc.freeze()  # Python's last collection would go through all of torch.


if __name__ == "__main__":
    main()
