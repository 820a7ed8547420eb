"""The processes that train one model under DDP or FSDP2, and so act as one worker."""

import contextlib
import ctypes
import enum
import pickle
import secrets
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tandem import _parallelism, _shards
from tandem._errors import BadInput, ClusterLost
from tandem._hooks import Hook

# The leader bounds every wait for the cluster, and a lost process closes its connections.
_NO_TIMEOUT = timedelta(days=20)
# A message of up to this many bytes goes with its length, in one send.
_SHORT_MESSAGE = 1016


class Point(enum.IntEnum):
    """Where in its loop a process is."""

    FORWARD = 0
    STEP = 1
    GLOBAL_MODEL = 2
    CLOSE = 3
    LEAVE = 4
    LEASE = 5


_DOINGS = {
    Point.FORWARD: "has begun another batch",
    Point.STEP: "takes a step",
    Point.GLOBAL_MODEL: "enters global_model()",
    Point.LEASE: "asks for another batch",
    Point.CLOSE: "has ended its loop",
    Point.LEAVE: "is leaving with an error",
}


class Site:
    """Process 0 leads: it alone talks to the cluster. A model that is not under DDP or FSDP2 has a
    site of one process, in which nothing here communicates."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._fsdp_modules = [each for each in model.modules() if _shards.is_fsdp(each)]
        self.reshard()
        _parallelism.refuse_unsupported(model, optimizer)
        wrappers = _parallelism.wrappers_around(model)
        groups = [each.process_group for each in wrappers]
        groups += [p.device_mesh.get_group() for p in model.parameters() if _shards.is_sharded(p)]
        if len({tuple(dist.get_process_group_ranks(each)) for each in groups}) > 1:
            raise BadInput("the model's parts are spread over different processes; use one group")
        self.is_sharded = bool(self._fsdp_modules)
        self._model_group: Any = groups[0] if groups else None
        self.index: int = groups[0].rank() if groups else 0
        self.size: int = groups[0].size() if groups else 1
        # A group of its own keeps these messages apart from the model's, and outlives that group.
        self._group: Any = None
        self._unread: tuple[Any, Tensor] | None = None
        self._hooks = []
        if self.size > 1:
            self._group = self._open_group(next(model.parameters()).device)
            for each in wrappers or self._fsdp_modules[:1]:
                self._hooks.append(
                    each.register_forward_pre_hook(Hook(self._on_forward), prepend=True)
                )

    def _open_group(self, device: torch.device) -> Any:
        if dist.get_backend(self._model_group) == "nccl":
            device = torch.device("cuda", torch.cuda.current_device())
        name = torch.tensor([secrets.randbits(62)], device=device)
        self._model_group.broadcast(name, 0).wait()
        store = dist.PrefixStore(
            f"tandem/{name.item()}", dist.distributed_c10d._get_default_store()
        )
        return dist.ProcessGroupGloo(store, self.index, self.size, _NO_TIMEOUT)

    @property
    def leads(self) -> bool:
        return self.index == 0

    @property
    def connected(self) -> bool:
        return self._group is not None

    def reshard(self) -> None:
        """FSDP2 leaves some whole weights in the modules after a forward pass."""
        for module in self._fsdp_modules:
            module.reshard()

    def disconnect(self) -> None:
        """The others get an error wherever they wait for this process here."""
        for hook in self._hooks:
            hook.remove()
        if self._unread is not None and not self._unread[0].is_completed():
            # Freeing a group waits for its work, also when Python exits, so this one is never freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._group))
        self._group = self._unread = None

    @contextlib.contextmanager
    def _communicating(self) -> Iterator[None]:
        if not self.connected:
            raise ClusterLost("the processes of this site have lost each other")
        try:
            yield
        except RuntimeError as error:
            self.disconnect()
            raise ClusterLost(f"another process of this site is lost: {error}") from None

    @torch.compiler.disable
    def _on_forward(self, module: nn.Module, *_: object) -> None:
        """Tells the other processes of a forward pass, without waiting. One that has run out of
        batches could not be told later, when this one waits for it in the backward pass."""
        if module.training and torch.is_grad_enabled():
            self._announce(Point.FORWARD, ())

    def _announce(self, point: Point, numbers: tuple[float, ...]) -> None:
        if self._unread is not None:
            self._hear()
        rows = torch.zeros(self.size, 4, dtype=torch.float64, device="cpu")
        rows[self.index, : 1 + len(numbers)] = torch.tensor([point, *numbers], dtype=torch.float64)
        with self._communicating():
            self._unread = self._group.allreduce([rows]), rows

    def _hear(self, patience: timedelta = _NO_TIMEOUT) -> Tensor:
        assert self._unread is not None
        work, rows = self._unread
        with self._communicating():
            work.wait(patience)
        self._unread = None
        points = [Point(int(each)) for each in rows[:, 0]]
        for other, point in enumerate(points):
            if point != points[self.index]:
                self.disconnect()
                text = f"process {other} of this site {_DOINGS[point]}, while this one {_DOINGS[points[self.index]]}"
                if point == Point.LEAVE:
                    raise ClusterLost(text)
                raise BadInput(
                    f"{text}. A site's processes must take the same steps, as they do with a tandem.Sampler or a tandem.Stream"
                )
        return rows[:, 1:]

    def meet(self, point: Point, *numbers: float) -> list[list[float]]:
        """Waits until all processes are at that point. Returns each number, as every process has it."""
        if self.size == 1:
            return [[number] for number in numbers]
        self._announce(point, numbers)
        return list(self._hear().T[: len(numbers)].tolist())

    def meet_to_leave(self, seconds: float) -> None:
        """Disconnects unless all processes come here within that time."""
        with contextlib.suppress(BadInput, ClusterLost):
            if self._unread is not None:
                self._hear(timedelta(seconds=seconds))
            # A process that has given up on the first meeting stays away from the second.
            for _ in range(2 if self.connected else 0):
                self._announce(Point.LEAVE, ())
                self._hear(timedelta(seconds=seconds))

    def send(self, process: int, message: object) -> None:
        data = pickle.dumps(message)
        head = bytearray(len(data).to_bytes(8, sys.byteorder) + data[:_SHORT_MESSAGE])
        parts = [head.ljust(8 + _SHORT_MESSAGE), bytearray(memoryview(data)[_SHORT_MESSAGE:])]
        with self._communicating():
            for part in filter(None, parts):
                self._group.send([torch.frombuffer(part, dtype=torch.uint8)], process, 0).wait()

    def receive(self, process: int) -> Any:
        def read(size: int) -> bytearray:
            part = bytearray(size)
            with self._communicating():
                self._group.recv([torch.frombuffer(part, dtype=torch.uint8)], process, 0).wait()
            return part

        head = read(8 + _SHORT_MESSAGE)
        rest = int.from_bytes(head[:8], sys.byteorder) - _SHORT_MESSAGE
        return pickle.loads(head[8:] + read(rest) if rest > 0 else head[8:])

    def tell_followers(self, message: object) -> None:
        for process in range(1, self.size if self.connected else 1):
            self.send(process, message)

    def gather(self, value: Any) -> list[Any]:
        """Every process gets all the values, by process."""
        if not self.connected:
            return [value]
        if not self.leads:
            self.send(0, value)
            return list(self.receive(0))
        values = [value, *map(self.receive, range(1, self.size))]
        self.tell_followers(values)
        return values

    def _group_for(self, tensor: Tensor) -> Any:
        return self._model_group if tensor.is_cuda and dist.is_initialized() else self._group

    def broadcast(self, tensor: Tensor) -> None:
        """Gives every process the leader's values."""
        if self.connected:
            with self._communicating():
                self._group_for(tensor).broadcast(tensor, 0).wait()

    def exchange(self, sent: list[Tensor], sizes: list[int]) -> list[Tensor]:
        """Sends each process a flat tensor, and returns those of these sizes that they have sent."""
        if self.size == 1:
            return sent
        received = sent[0].new_empty(sum(sizes))
        with self._communicating():
            self._group_for(received).alltoall_base(
                received, torch.cat(sent), sizes, [len(each) for each in sent]
            ).wait()
        return list(received.split(sizes))

    def collect(self, tensor: Tensor) -> Tensor:
        """A tensor for the leader to save. All processes call this together."""
        if not _shards.is_sharded(tensor):
            return tensor.detach()
        values = _shards.whole(tensor)
        return values.cpu() if self.leads else torch.empty(0)
