"""Hugging Face's Trainer as a worker of a job. docs/guides/transformers.md has a complete run.

from tandem.transformers import Trainer
SFTTrainer = tandem.transformers.adapt(trl.SFTTrainer)
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
import transformers
from accelerate.utils import send_to_device
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from transformers.trainer import TRAINER_STATE_NAME

from tandem import _accelerate_parts, _schedules, _shards
from tandem._deal import Deal, Share
from tandem._deal_sources import Source
from tandem._errors import BadInput
from tandem._framework_job import FrameworkJob, take_settings
from tandem._optimizer import Optimizer

__all__ = ["Trainer", "adapt"]

AnyTrainer = TypeVar("AnyTrainer", bound=type)


def _last_checkpoint(folder: str) -> str | None:
    """Another worker may be writing a later one, whose state comes last."""
    whole = {
        int(number): str(state.parent)
        for state in Path(folder).glob(f"checkpoint-*/{TRAINER_STATE_NAME}")
        if (number := state.parent.name.removeprefix("checkpoint-")).isdecimal()
    }
    return whole[max(whole)] if whole else None


class _LoaderOfOneProcess:
    """What the Trainer counts its steps and examples by."""

    def __init__(self, source: Source) -> None:
        self._batches = source.batches
        self.dataset = getattr(source.loader, "dataset", None)

    def __len__(self) -> int:
        if self._batches is None:
            raise TypeError("the stream has no length")
        return self._batches


class _SteppedElsewhere:
    """Stands for a scheduler that follows the job's step, and ignores the Trainer's step()."""

    def __init__(self, scheduler: LRScheduler) -> None:
        self._scheduler = scheduler

    def step(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scheduler, name)


class _FollowJob(transformers.TrainerCallback):
    """Comes before the other callbacks, so that they see the job's step."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._trainer._follow_job()


class Trainer(transformers.Trainer):
    """Takes the arguments of Hugging Face's Trainer, and the settings of tandem.Optimizer. The job is
    named after `output_dir` by default. `processes` is the sum of sites that differ in size."""

    optimizer: Any
    lr_scheduler: Any

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._job = FrameworkJob(take_settings(keywords))
        # The scheduler that is stepped here, if it is one that counts steps.
        self._schedule: LRScheduler | None = None
        self._needs_job_state = False
        # The checkpoint whose random state is yet to be loaded.
        self._random_state_in: str | None = None
        self._step_reached = 0
        self._repeats_step = False
        # Steps of this worker's own since the last log. They are more than the job's if one is lost.
        self._steps_since_log = 0
        super().__init__(*arguments, **keywords)

    @property
    def tandem_optimizer(self) -> Optimizer | None:
        """That of the last train(), for its `job_id`, `status()` and `log()`."""
        return self._job.optimizer

    def create_accelerator_and_postprocess(self) -> None:
        args, fsdp = self.args, self.args.fsdp_plugin_args
        _accelerate_parts.refuse_other_parallelism(
            deepspeed=args.deepspeed,
            megatron=None,
            fsdp_version=None if fsdp is None else fsdp.get("fsdp_version"),
            parallelism=args.parallelism_config or self.model,
        )
        if args.auto_find_batch_size:
            raise BadInput(
                "auto_find_batch_size could give each worker another size; set per_device_train_batch_size"
            )
        if args.train_sampling_strategy == "batch_rebalance":
            raise BadInput("Tandem cannot deal batch_rebalance's batches; use group_by_length")
        super().create_accelerator_and_postprocess()

    def is_world_process_zero(self) -> bool:
        return super().is_world_process_zero() and self._job.reports(self.args.world_size)

    def is_local_process_zero(self) -> bool:
        return super().is_local_process_zero() and self._job.reports(self.args.world_size)

    @property
    def _saves(self) -> bool:
        return self._job.saves(self.args.world_size)

    def train(
        self,
        resume_from_checkpoint: Any = None,
        trial: Any = None,
        *arguments: Any,
        **keywords: Any,
    ) -> Any:
        """Returns when the job has finished, and the model has its final weights."""
        if trial is not None:
            raise BadInput(
                "the workers cannot agree on a search's trials; run each trial as a job of its own"
            )
        self._needs_job_state = False
        if resume_from_checkpoint is True:
            resume_from_checkpoint = _last_checkpoint(self.args.output_dir)
            self._needs_job_state = resume_from_checkpoint is None
        follower = _FollowJob(self)
        self.callback_handler.callbacks.insert(0, follower)
        prepare = self.accelerator.prepare_data_loader

        def leave_training_loader(loader: Any, *arguments: Any, **options: Any) -> Any:
            return prepare(loader, *arguments, **options) if self._has_loader else loader

        self._has_loader = False
        self.accelerator.prepare_data_loader = leave_training_loader
        try:
            return super().train(resume_from_checkpoint, None, *arguments, **keywords)
        finally:
            del self.accelerator.prepare_data_loader
            self.callback_handler.callbacks.remove(follower)
            self._job.leave()
            self._unwrap()

    def _unwrap(self) -> None:
        if isinstance(self.lr_scheduler, _SteppedElsewhere):
            self.lr_scheduler = self._schedule
        if isinstance(wrapper := getattr(self.optimizer, "optimizer", None), Optimizer):
            _accelerate_parts.put_inside(self.optimizer, wrapper.optimizer)

    def get_total_train_batch_size(self, args: Any) -> int:
        size: int = super().get_total_train_batch_size(args) // args.world_size
        return size * self._job.processes(args.world_size)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        self._has_loader = True
        processes = self._job.processes(args.world_size)
        source = _accelerate_parts.source_of(
            dataloader, self.accelerator, processes, args.gradient_accumulation_steps
        )
        self._deal = Deal(source)
        return super().set_initial_training_values(args, _LoaderOfOneProcess(source))

    def _init_training_state(self, *arguments: Any, **keywords: Any) -> tuple[int, int]:
        """The job says where to go on, and _run_epoch passes over the earlier epochs."""
        super()._init_training_state(*arguments, **keywords)
        return 0, 0

    def _prepare_for_training(
        self, max_steps: int, train_dataloader: Any, resume_from_checkpoint: str | None
    ) -> Any:
        model, loader = super()._prepare_for_training(
            max_steps, train_dataloader, resume_from_checkpoint
        )
        job, inner, scheduler = self._job, self.optimizer.optimizer, self.lr_scheduler
        optimizer = job.join(
            [inner],
            model,
            self._deal,
            schedulers=[scheduler],
            loaded_step=self.state.global_step if resume_from_checkpoint else None,
            name_hint=self.args.output_dir,
        )
        if self._needs_job_state and not job.goes_on:
            optimizer._worker.leave_at_once()
            raise BadInput(
                f"the job has no steps to go on from, and {self.args.output_dir} has no checkpoint; copy one to every worker, or leave out resume_from_checkpoint"
            )
        _accelerate_parts.put_inside(self.optimizer, optimizer)
        self._mean_norm = torch.zeros(())
        if job.averages_gradients:
            job.clip_the_mean(inner, self._clip_the_mean)
        self._schedule = None
        if isinstance(scheduler, LRScheduler) and not isinstance(scheduler, ReduceLROnPlateau):
            self._schedule, self.lr_scheduler = scheduler, _SteppedElsewhere(scheduler)
        optimizer._worker.settle_schedules()
        self._random_state_in = None if job.goes_on else resume_from_checkpoint
        self._deal.pass_over_epochs(self._deal.step)
        self._step_reached = self._steps_since_log = 0
        self._take_job_step()
        if job.goes_on and resume_from_checkpoint is None:
            self._recall_history()
        return model, loader

    def _recall_history(self) -> None:
        """Without the best checkpoint's name, save_total_limit could delete it."""
        if folder := _last_checkpoint(self.args.output_dir):
            saved = transformers.TrainerState.load_from_json(str(Path(folder, TRAINER_STATE_NAME)))
            if saved.global_step <= self.state.global_step:
                for name in ("best_metric", "best_global_step", "best_model_checkpoint"):
                    setattr(self.state, name, getattr(saved, name))
                self.state.log_history = saved.log_history

    def _take_job_step(self) -> None:
        deal, state = self._deal, self.state
        self._step_reached = min(max(deal.step, self._step_reached), state.max_steps)
        state.global_step = self._step_reached
        source = deal.source
        in_epoch = (state.global_step - deal.epoch_start) * source.accumulation
        state.epoch = deal.epoch + min(
            in_epoch / (source.batches or state.max_steps * source.accumulation), 1.0
        )
        if self._schedule is not None:
            _schedules.advance(self._schedule, state.global_step)

    def _follow_job(self) -> None:
        before = self._step_reached
        self._deal.end_share()
        self._take_job_step()
        self._repeats_step = self._step_reached == before
        self._steps_since_log += 1

    def _run_epoch(self, *, epoch: int, **keywords: Any) -> None:
        deal = self._deal
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
        elif epoch == deal.epoch:
            if deal.step == deal.epoch_start:
                self._load_random_state()
            # get_batch_samples ends the epoch.
            endless = dict.fromkeys(("steps_in_epoch", "num_update_steps_per_epoch"), sys.maxsize)
            own = {"train_dataloader": deal.shares(), "resume_from_checkpoint": None}
            super()._run_epoch(epoch=epoch, **(keywords | endless | own))
            if not self.control.should_training_stop:
                deal.next_epoch()
                deal.pass_over_epochs(deal.step)
                self._take_job_step()

    def _load_random_state(self) -> None:
        folder, self._random_state_in = self._random_state_in, None
        if folder is not None:
            self._load_rng_state(folder)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Share], num_batches: int, device: torch.device
    ) -> tuple[list[Any], Any]:
        share = next(epoch_iterator, None)
        if share is None:
            self.control.should_epoch_stop = True
            return [], None
        self._load_random_state()
        batches = send_to_device(share.batches, device, non_blocking=self.accelerator.non_blocking)
        batches, tokens = super().get_batch_samples(iter(batches), len(batches), device)
        if tokens is not None and self.args.average_tokens_across_devices:
            assert self._job.optimizer is not None
            # They are the whole site's.
            self._job.optimizer.set_step_weight(int(torch.as_tensor(tokens).max()))
        return batches, tokens

    def _clip_the_mean(self) -> None:
        most = self.args.max_grad_norm if self.args.max_grad_norm > 0 else torch.inf
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), most)
        self._mean_norm.copy_(norm.full_tensor() if _shards.is_sharded(norm) else norm)

    def _clip_grad_norm(self, model: Any) -> Any:
        return self._mean_norm if self._job.averages_gradients else super()._clip_grad_norm(model)

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        """Under BSP the tensor gets its value in the step, before it is logged."""
        if self._job.averages_gradients:
            return self._mean_norm
        return super()._get_grad_norm(model, grad_norm=grad_norm)

    def _maybe_log_save_evaluate(self, tr_loss: Any, *arguments: Any, **keywords: Any) -> None:
        control = self.control
        repeats, self._repeats_step = self._repeats_step, False
        if control.should_training_stop:
            self._job.finish()
        elif repeats:
            control.should_log = control.should_evaluate = control.should_save = False
        job_steps = self.state.global_step - self._globalstep_last_logged
        if control.should_log and job_steps > 0:
            tr_loss *= job_steps / max(self._steps_since_log, 1)
            self._steps_since_log = 0
        super()._maybe_log_save_evaluate(tr_loss, *arguments, **keywords)

    def _finalize_training(self, *arguments: Any, **keywords: Any) -> Any:
        self._job.finish()
        if not self._saves:
            self.state.best_model_checkpoint = None
        return super()._finalize_training(*arguments, **keywords)

    def log(self, logs: dict[str, float], *arguments: Any, **keywords: Any) -> None:
        self._job.log(logs)
        super().log(logs, *arguments, **keywords)

    def evaluation_loop(self, *arguments: Any, **keywords: Any) -> Any:
        with self._job.global_model():
            return super().evaluation_loop(*arguments, **keywords)

    def _save_checkpoint(self, *arguments: Any, **keywords: Any) -> None:
        if self._saves:
            with self._job.global_model():
                super()._save_checkpoint(*arguments, **keywords)

    def save_model(self, *arguments: Any, **keywords: Any) -> None:
        if self._saves:
            with self._job.global_model():
                super().save_model(*arguments, **keywords)


def adapt(trainer: AnyTrainer) -> AnyTrainer:
    """Gives a subclass of Hugging Face's Trainer, such as TRL's SFTTrainer, what Trainer here has."""
    if not isinstance(trainer, type) or not issubclass(trainer, transformers.Trainer):
        raise BadInput("adapt takes a subclass of transformers.Trainer, and not an instance of one")
    if issubclass(trainer, Trainer):
        return trainer
    fields = {"__module__": __name__, "__doc__": trainer.__doc__}
    return cast(AnyTrainer, type(trainer.__name__, (Trainer, trainer), fields))
