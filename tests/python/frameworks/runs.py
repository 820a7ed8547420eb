"""Runs the stock scripts as they are under DDP, and with their changed lines under Tandem."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
BIN = Path(sys.executable).parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node"]
# The lines that each script needs changed, as the text that is replaced.
CHANGES = {
    "trainer_lora": {"\nset_seed(0)": "from tandem.transformers import Trainer\nset_seed(0)"},
    "sft": {
        "import common\n": "import common, tandem\n",
        "trainer = SFTTrainer(": "trainer = tandem.transformers.adapt(SFTTrainer)(",
    },
    "lightning_fit": {
        "from lightning.pytorch.strategies import DDPStrategy": "import tandem",
        "strategy=DDPStrategy(": "strategy=tandem.lightning.Strategy(",
    },
    "accelerate_loop": {
        "from accelerate import": "from tandem.accelerate import",
        "accelerator.wait_for_everyone()": "accelerator.finish()",
    },
}


class Run:
    """In a folder of its own, which a second run may use again."""

    def __init__(self, folder, command, options, **variables):
        self.folder = folder
        for old in folder.glob("report-*.json"):
            old.unlink()
        env = {k: v for k, v in os.environ.items() if not k.startswith("TANDEM_")}
        env |= variables | {
            "OPTIONS": json.dumps(options),
            "OMP_NUM_THREADS": "1",
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), env.get("PYTHONPATH")])),
        }
        with (folder / "run.log").open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return (self.folder / "run.log").read_text()

    def wait(self, seconds=240):
        try:
            return self.process.wait(seconds)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def reports(self, seconds=240):
        """Of all processes, once the run has succeeded."""
        assert self.wait(seconds) == 0, self.output
        return [json.loads(each.read_text()) for each in sorted(self.folder.glob("report-*.json"))]

    def interrupt(self):
        """As Ctrl-C does, once the script has asked for it."""
        while not (self.folder / "interrupt-now").exists() and self.process.poll() is None:
            time.sleep(0.01)
        os.killpg(self.process.pid, signal.SIGINT)
        assert self.wait() != 0, self.output


def under_ddp(folder, script, *, processes=2, **options):
    folder.mkdir(parents=True, exist_ok=True)
    return Run(folder, [*TORCHRUN, processes, HERE / f"{script}.py"], options)


def under_tandem(folder, script, *, workers=2, site=False, by_hand=None, **options):
    """With `site`, each worker is two processes. `by_hand` is a coordinator's address and a rank, and
    starts that worker alone."""
    folder.mkdir(parents=True, exist_ok=True)
    text = (HERE / f"{script}.py").read_text()
    for old, new in CHANGES[script].items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    (folder / "train.py").write_text(text)
    command = [*([*TORCHRUN, 2] if site else [sys.executable]), "train.py"]
    if by_hand is None:
        launch = [BIN / "tandem", "launch", "--workers", workers, "--dir", "job"]
        return Run(folder, [*launch, *command], options)
    address, rank = by_hand
    variables = {"COORDINATOR": address, "RANK": rank, "WORKERS": workers}
    return Run(folder, command, options, **{f"TANDEM_{k}": str(v) for k, v in variables.items()})
