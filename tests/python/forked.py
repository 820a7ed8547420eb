"""Runs scripts in forks of a process that has imported PyTorch, which saves seconds on each. Exit
handlers do not run in them."""

import multiprocessing
import os
import runpy
import signal
import sys

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "torch.distributed.fsdp"])


def run_script(arguments, folder, env, log):
    import torch

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)
    sys.argv = arguments
    sys.path.insert(0, os.path.dirname(arguments[0]))
    runpy.run_path(arguments[0], run_name="__main__")


class Forked:
    """Has the part of Popen's interface that the tests use."""

    def __init__(self, arguments, log, cwd, env):
        self.log = log
        log.touch()
        self._process = CONTEXT.Process(
            target=run_script, args=([*map(str, arguments)], cwd, env, log)
        )
        self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self._process.exitcode is not None, self.log.read_text()
        return self._process.exitcode
