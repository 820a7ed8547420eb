"""Lightning's Trainer as a worker of a job. docs/guides/lightning.md has a complete run.

trainer = lightning.Trainer(strategy=tandem.lightning.Strategy())
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from lightning.fabric.utilities.rank_zero import rank_zero_only as fabric_rank_zero_only
from lightning.pytorch import strategies
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.rank_zero import rank_zero_only
from lightning_utilities.core.apply_func import apply_to_collection
from lightning_utilities.core.rank_zero import rank_zero_only as utilities_rank_zero_only
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh

from tandem import _groups, _lightning_callbacks, _lightning_loop, _shards
from tandem._errors import BadInput
from tandem._framework_job import FrameworkJob, take_settings
from tandem._optimizer import Optimizer

__all__ = ["Strategy"]

_CLIPS = ("clip_grad_by_norm", "clip_grad_by_value")


class _LoneProcess(LightningEnvironment):
    """The launcher's ranks are those of the job's workers, and none of Lightning's business."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        pass


def _inner(optimizer: Any) -> torch.optim.Optimizer:
    """Lightning's wrapper and Tandem's both call theirs `optimizer`."""
    while hasattr(optimizer, "_strategy") or isinstance(optimizer, Optimizer):
        optimizer = optimizer.optimizer
    inner: torch.optim.Optimizer = optimizer
    return inner


class Strategy(strategies.DDPStrategy):
    """Takes the settings of tandem.Optimizer, and the arguments of DDPStrategy. A Trainer with several
    devices is a site, whose processes use DDP, or FSDP2 if configure_model has sharded the model.
    The job is named after the script by default. `processes` is the sum of unequal sites."""

    strategy_name = "tandem"
    cluster_environment: Any
    optimizers: Any

    def __init__(self, **keywords: Any) -> None:
        self._job = FrameworkJob(take_settings(keywords))
        if keywords.get("start_method", "popen") != "popen":
            raise BadInput("a site's processes cannot be forked or spawned; leave out start_method")
        # Holds the global model in place during a validation.
        self._validation = contextlib.ExitStack()
        # The checkpoints that this worker has left to another to write.
        self._left_to_others: set[str] = set()
        super().__init__(**keywords)

    @property
    def tandem_optimizer(self) -> Optimizer | None:
        """That of the last fit(), for its `job_id`, `status()` and `log()`."""
        return self._job.optimizer

    @property
    def _site_size(self) -> int:
        return int(self.num_nodes * self.num_processes)

    @property
    def is_global_zero(self) -> bool:
        return bool(super().is_global_zero) and self._job.reports(self._site_size)

    def set_world_ranks(self) -> None:
        if self._site_size == 1:
            self.cluster_environment = _LoneProcess()
        super().set_world_ranks()
        if not self._job.reports(self._site_size):
            for each in (rank_zero_only, fabric_rank_zero_only, utilities_rank_zero_only):
                each.rank = self._site_size + self.global_rank

    def _configure_launcher(self) -> None:
        if self._site_size > 1:
            super()._configure_launcher()

    def setup_distributed(self) -> None:
        if self._site_size > 1:
            super().setup_distributed()

    def setup_environment(self) -> None:
        """Gives configure_model the mesh that ModelParallelStrategy would, for fully_shard."""
        super().setup_environment()
        if self._site_size > 1 and is_overridden("configure_model", self.lightning_module):
            self.lightning_module._device_mesh = init_device_mesh(
                self.root_device.type,
                (self._site_size, 1),
                mesh_dim_names=("data_parallel", "tensor_parallel"),
            )

    @property
    def _is_sharded(self) -> bool:
        return any(_shards.is_fsdp(each) for each in self.lightning_module.modules())

    @property
    def _uses_ddp(self) -> bool:
        return self._site_size > 1 and not self._is_sharded

    def _setup_model(self, model: nn.Module) -> nn.Module:
        wrapped: nn.Module = super()._setup_model(model) if self._uses_ddp else model
        return wrapped

    def setup(self, trainer: Any) -> None:
        loop = trainer.fit_loop.epoch_loop
        loop.__class__, loop.job = _lightning_loop.EpochLoop, self._job
        if self._uses_ddp:
            super().setup(trainer)
        else:
            strategies.Strategy.setup(self, trainer)

    def process_dataloader(self, dataloader: Any) -> Any:
        if not self.lightning_module.trainer.training:
            return dataloader
        return _lightning_loop.divided(dataloader, self._job.processes(self._site_size))

    def on_train_start(self) -> None:
        """Lightning has loaded any checkpoint by now."""
        super().on_train_start()
        trainer = self.lightning_module.trainer
        loop, optimizers = trainer.fit_loop.epoch_loop, list(self.optimizers)
        if type(trainer.fit_loop._data_fetcher).__name__ == "_DataLoaderIterDataFetcher":
            raise BadInput("Tandem deals the batches, so training_step cannot take dataloader_iter")
        # A second fit() of one Trainer goes on from the first.
        loaded_step = getattr(loop, "_step_reached", None)
        if loop.loaded_step is not None:
            loaded_step, loop.loaded_step = loop.loaded_step, None
        optimizer = self._job.join(
            optimizers,
            self.model,
            loop.make_deal(self._job.processes(self._site_size)),
            schedulers=[config.scheduler for config in self.lr_scheduler_configs],
            loaded_step=loaded_step,
        )
        self.optimizers = [optimizer, *optimizers[1:]]
        optimizer._worker.settle_schedules()
        loop.go_to_job()
        if self._job.goes_on and loaded_step is None:
            _lightning_callbacks.recall_state(trainer)
        if self._job.averages_gradients:
            self._put_off_clipping(trainer)

    def _put_off_clipping(self, trainer: Any) -> None:
        """DDP clips the mean of the gradients, which under BSP comes only in the step."""

        def put_off(clip: Callable[..., None], optimizer: Any, value: float) -> None:
            inner = _inner(optimizer)
            self._job.clip_the_mean(inner, functools.partial(clip, inner, value))

        plugin = self.precision_plugin
        for name in _CLIPS:
            setattr(plugin, name, functools.partial(put_off, getattr(plugin, name)))
        # For a worker that follows the others' steps before it has taken one.
        if trainer.gradient_clip_val:
            plugin.clip_gradients(
                self.optimizers[0],
                trainer.gradient_clip_val,
                trainer.gradient_clip_algorithm or "norm",
            )

    def training_step(self, *arguments: Any, **keywords: Any) -> Any:
        self._job.forget_used_clips()
        output = super().training_step(*arguments, **keywords)
        self._job.log({"loss": output.get("loss") if isinstance(output, Mapping) else output})
        return output

    def on_validation_start(self) -> None:
        super().on_validation_start()
        self._validation.enter_context(self._job.global_model())

    def on_validation_end(self) -> None:
        self._validation.close()
        if self._job.is_open:
            metrics = self.lightning_module.trainer.callback_metrics
            self._job.log({name: value for name, value in metrics.items() if name != "loss"})
        super().on_validation_end()

    def on_train_end(self) -> None:
        self._job.finish()
        super().on_train_end()

    def teardown(self) -> None:
        self._validation.close()
        self._job.leave()
        self.optimizers = [_inner(each) for each in self.optimizers]
        for name in set(_CLIPS).intersection(vars(self.precision_plugin)):
            delattr(self.precision_plugin, name)
        super().teardown()

    def _reshard(self) -> None:
        for module in filter(_shards.is_fsdp, self.lightning_module.modules()):
            module.reshard()

    def _to_be_saved(self, state: Any) -> Any:
        """A copy with whole tensors, which only the site's first process keeps."""

        def whole(tensor: Tensor) -> Tensor:
            values = _shards.whole(tensor)
            return values.to("cpu", copy=True) if self.global_rank == 0 else torch.empty(0)

        return apply_to_collection(state, Tensor, whole)

    def lightning_module_state_dict(self) -> Any:
        """That of the global model."""
        self._reshard()
        if not self._job.saves(self._site_size) or not (self._job.is_open or self._is_sharded):
            return super().lightning_module_state_dict()
        with self._job.global_model():
            return self._to_be_saved(super().lightning_module_state_dict())

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> Any:
        state = super().optimizer_state(optimizer)
        gathers = self._is_sharded and self._job.saves(self._site_size)
        return self._to_be_saved(state) if gathers else state

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        if self._is_sharded:
            self._reshard()
            own = self.lightning_module.state_dict()
            saved = checkpoint["state_dict"].items()
            checkpoint = {"state_dict": {k: _shards.sharded_like(own.get(k), v) for k, v in saved}}
        super().load_model_state_dict(checkpoint, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=False):
            parameters = _groups.parameters_of(optimizer)
            for index, fields in saved["state"].items() if self._is_sharded else ():
                fields.update(
                    {k: _shards.sharded_like(parameters[index], v) for k, v in fields.items()}
                )
        super().load_optimizer_state_dict(checkpoint)

    def _writes(self) -> bool:
        return self.global_rank == 0 and self._job.saves(self._site_size)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        if self._writes():
            self.checkpoint_io.save_checkpoint(
                checkpoint, filepath, storage_options=storage_options
            )
        elif not self._job.saves(self._site_size):
            self._left_to_others.add(str(filepath))

    def remove_checkpoint(self, filepath: Any) -> None:
        if self._writes():
            self.checkpoint_io.remove_checkpoint(filepath)

    def load_checkpoint(self, checkpoint_path: Any, *arguments: Any, **keywords: Any) -> Any:
        """A checkpoint that this worker has left to another may be on another machine, or unfinished.
        Then, as for test(ckpt_path="best"), this worker keeps the model that it has."""
        if str(checkpoint_path) in self._left_to_others:
            return self.lightning_module.trainer._checkpoint_connector.dump_checkpoint(True)
        return super().load_checkpoint(checkpoint_path, *arguments, **keywords)
