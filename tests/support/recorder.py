"""Records many scripts from one process, as importing torch takes longer than any of them.

python recorder.py LIFELINE FOLDER...    Each holds an op.py.
"""

import os
import subprocess
import sys
from pathlib import Path


def record(texts, root):
    """Gives each script's recording, by its key. Its kernels can be edited until pytest ends."""
    folders = {key: root / str(number) for number, key in enumerate(texts)}
    for key, folder in folders.items():
        folder.mkdir()
        (folder / "op.py").write_text(texts[key])
    lifeline = os.pipe()[0]
    with (root / "log").open("w") as log:
        command = [sys.executable, __file__, str(lifeline), *folders.values()]
        subprocess.run(command, check=True, stdout=log, stderr=log, pass_fds=[lifeline])
    return {key: next(folder.glob("output/*/recording")) for key, folder in folders.items()}


def opened(folder):
    """With what only the command that made it knows."""
    from compare_accuracy.reference.recording import Recording

    return Recording(folder, private=folder.parents[2] / "scratch/private.jsonl")


def trying(verdict):
    """A stand-in for the trial. `verdict` gets the texts, and says whether the test passes."""
    from compare_accuracy.repair.trial import Trial, TrialOutcome, TrialResult

    def trial(call):
        def run(texts):
            return TrialResult(TrialOutcome.PASSED if verdict(call, texts) else TrialOutcome.FAILED)

        return Trial(run, lambda texts: None)

    return verdict and trial


def edited(text, *edits):
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def _main(lifeline, *folders):
    import torch

    from compare_accuracy.harness.process import child, launcher, session  # noqa: F401
    from compare_accuracy.harness.tape import journal

    torch.set_num_threads(1)
    for folder in folders:
        os.chdir(folder)
        (scratch := Path("scratch").absolute()).mkdir()
        journal.prepare(scratch)
        if not (process := os.fork()):
            child.main(launcher.Orders(str(scratch), ["op.py"], "own", int(lifeline)))
            os._exit(0)
        os.waitpid(process, 0)
        journal.finish(scratch, None, Path("output"))


if __name__ == "__main__":
    _main(*sys.argv[1:])
