"""Run `sai ARGUMENTS` again and again, with a SIGKILL at each of several moments in turn."""

import os
import signal
import sys

import sai.training.pipeline  # noqa: F401 (imported once, before the forks)
from sai.cli import main

# (audit event, part of its path)
MOMENTS = [
    ("open", "index.bin"),  # while tokenising
    ("open", "pretrain/checkpoint-2/trainer_state.json"),  # within the first save
    ("open", "pretrain/checkpoint-4/trainer_state.json"),  # within a later save
    ("open", "pretrain/checkpoint-4/sealed"),  # at its very end
    ("shutil.rmtree", "pretrain/checkpoint-2"),  # before the old checkpoint goes
    ("open", "loss.png"),  # while the stage's model is written
    ("open", "sft/checkpoint-3/trainer_state.json"),  # in the second stage
]


def run_until(event, path):
    def watch(name, details):
        if name == event and str(details[0]).endswith(path):
            os.kill(os.getpid(), signal.SIGKILL)

    if (child := os.fork()) == 0:
        sys.addaudithook(watch)
        os._exit(main(sys.argv[1:]))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    for moment in MOMENTS:
        assert run_until(*moment) == -signal.SIGKILL, moment
    sys.exit(run_until("never", ""))
