"""An Accelerate loop as a worker of a job. docs/guides/accelerate.md has a complete run.

from tandem.accelerate import Accelerator
accelerator.finish()  # after the loop
"""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import accelerate
import torch
from accelerate.scheduler import AcceleratedScheduler
from accelerate.utils import send_to_device
from torch import Tensor, nn

from tandem import _accelerate_parts, _groups
from tandem._accelerate_loaders import EvaluationLoader, TrainingLoader
from tandem._deal import Deal
from tandem._errors import BadInput
from tandem._framework_job import FrameworkJob, take_settings
from tandem._optimizer import Optimizer

__all__ = ["Accelerator"]

# In the folder of a save_state().
_PLACE_FILE = "tandem.json"


class _Scheduler(AcceleratedScheduler):
    """Under DDP Accelerate steps a scheduler once for each process. Here those are the job's."""

    processes: Callable[[], int]

    def step(self, *arguments: Any, **keywords: Any) -> None:
        if (
            not self.step_with_optimizer
            or self.split_batches
            or not self.gradient_state.sync_gradients
            or any(each.step_was_skipped for each in self.optimizers)
        ):
            super().step(*arguments, **keywords)
            return
        for _ in range(self.processes()):
            last = getattr(self.scheduler, "total_steps", None)
            if last is None or self.scheduler._step_count <= last:
                self.scheduler.step(*arguments, **keywords)


class Accelerator(accelerate.Accelerator):
    """Takes the arguments of Accelerate's class, and the settings of tandem.Optimizer. The first
    DataLoader that it prepares is the one to train on, and it joins the job at that one's first pass.
    The job is named after the script by default. `processes` is the sum of sites that differ in size."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._job = FrameworkJob(take_settings(keywords))
        _accelerate_parts.refuse_other_parallelism(
            deepspeed=keywords.get("deepspeed_plugin") or keywords.get("deepspeed_plugins"),
            megatron=keywords.get("megatron_lm_plugin"),
            fsdp_version=getattr(keywords.get("fsdp_plugin"), "fsdp_version", None),
            parallelism=keywords.get("parallelism_config"),
        )
        self._training_loader: TrainingLoader | None = None
        self._prepared_models: list[nn.Module] = []
        self._loaded_step: int | None = None
        # Holds the global model in place during an evaluation.
        self._evaluation = contextlib.ExitStack()
        self._counts_site = True
        super().__init__(*arguments, **keywords)
        self._counts_site = False

    @property
    def tandem_optimizer(self) -> Optimizer | None:
        """For its `job_id`, `status()` and `global_model()`, once training has begun."""
        return self._job.optimizer

    @property
    def global_step(self) -> int:
        """The steps that the job has taken, counted as one process of a DDP run would. Reading it
        joins the job."""
        if self._training_loader is None:
            return 0
        self._join()
        return self._training_loader.steps_taken()

    @property
    def _site_size(self) -> int:
        return int(self.state.num_processes)

    @property
    def num_processes(self) -> int:
        """Those of all workers, since scripts work out their schedules and batch sizes from it."""
        return self._site_size if self._counts_site else self._job.processes(self._site_size)

    @contextlib.contextmanager
    def _within_site(self) -> Iterator[None]:
        before, self._counts_site = self._counts_site, True
        try:
            yield
        finally:
            self._counts_site = before

    @property
    def is_main_process(self) -> bool:
        return bool(super().is_main_process) and self._job.saves(self._site_size)

    @property
    def is_last_process(self) -> bool:
        return bool(self.state.is_last_process)

    def on_main_process(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def on_main(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **keywords) if self.is_main_process else None

        return on_main

    def print(self, *arguments: Any, **keywords: Any) -> None:
        if self._job.reports(self._site_size):
            super().print(*arguments, **keywords)

    def init_trackers(self, *arguments: Any, **keywords: Any) -> None:
        if self._job.reports(self._site_size):
            super().init_trackers(*arguments, **keywords)

    def log(self, values: dict[str, Any], *arguments: Any, **keywords: Any) -> None:
        self._job.log(values)
        if self._job.reports(self._site_size):
            super().log(values, *arguments, **keywords)

    def prepare(self, *objects: Any, **keywords: Any) -> Any:
        with self._within_site():
            prepared = super().prepare(*objects, **keywords)
        for each in prepared if len(objects) > 1 else [prepared]:
            if isinstance(each, nn.Module) and each not in self._prepared_models:
                self._prepared_models.append(each)
        return prepared

    def prepare_scheduler(self, scheduler: Any) -> Any:
        prepared = super().prepare_scheduler(scheduler)
        prepared.__class__, prepared.processes = _Scheduler, self._processes_now
        return prepared

    def _processes_now(self) -> int:
        if self._job.optimizer is None:
            return self._job.processes(self._site_size)
        return self._job.optimizer._worker.progress.turns

    def prepare_data_loader(
        self, data_loader: Any, device_placement: bool | None = None, **keywords: Any
    ) -> Any:
        prepare = functools.partial(
            super().prepare_data_loader, data_loader, device_placement, **keywords
        )

        def for_evaluation() -> EvaluationLoader:
            with self._within_site():
                return EvaluationLoader(prepare(), self._evaluating)

        if self._training_loader is not None:
            return for_evaluation()
        processes, accumulation = (
            self._job.processes(self._site_size),
            self.gradient_accumulation_steps,
        )
        deal = Deal(_accelerate_parts.source_of(data_loader, self, processes, accumulation))
        places = self.device_placement if device_placement is None else device_placement

        def hand_over(batch: Any) -> Any:
            self._evaluation.close()
            return send_to_device(batch, self.device, self.non_blocking) if places else batch

        self._training_loader = TrainingLoader(
            deal, self._join, hand_over, functools.cache(for_evaluation)
        )
        return self._training_loader

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        if not isinstance(dataloader, TrainingLoader):
            return super().skip_first_batches(dataloader.prepared, num_batches)
        dataloader.skipped_batches = num_batches
        return dataloader

    @property
    def _inner_optimizers(self) -> list[torch.optim.Optimizer]:
        inner = [each.optimizer for each in self._optimizers]
        return [each.optimizer if isinstance(each, Optimizer) else each for each in inner]

    def _join(self) -> Optimizer:
        if self._job.optimizer is not None:
            return self._job.optimizer
        models = self._prepared_models or self._models
        if not models or not self._optimizers or self._training_loader is None:
            raise BadInput(
                "prepare the model, the optimizer and the DataLoader to train on before the first step. If this loader is only read, do that under torch.no_grad()"
            )
        held = {id(p) for each in self._inner_optimizers for p in _groups.parameters_of(each)}
        trained = [each for each in models if any(id(p) in held for p in each.parameters())]
        optimizer = self._job.join(
            self._inner_optimizers,
            trained[0] if len(trained) == 1 else nn.ModuleList(trained),
            self._training_loader.deal,
            schedulers=[each.scheduler for each in self._schedulers],
            loaded_step=self._loaded_step,
        )
        job_step = self._training_loader.deal.step
        if optimizer._worker.resuming and (self._loaded_step or 0) > job_step:
            optimizer._worker.leave_at_once()
            raise BadInput(
                f"job {optimizer.job_id} would go on from its own checkpoint at step {job_step}, but load_state has moved the loop on to step {self._loaded_step}. "
                "To go on from the loaded state, give the job another name; to go on from the job's, leave out load_state"
            )
        _accelerate_parts.put_inside(self._optimizers[0], optimizer)
        return optimizer

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        models = self._prepared_models or self._models
        if torch.is_grad_enabled() and all(each.training for each in models):
            yield
            return
        self._evaluation.enter_context(self._job.global_model())
        try:
            yield
        finally:
            self._evaluation.close()

    def backward(self, loss: Tensor, **keywords: Any) -> None:
        if self._training_loader is None or not self._training_loader.in_pass:
            raise BadInput(
                "this batch has not been dealt among the workers; train on the first DataLoader that is given to prepare(), and join several data sets into that one"
            )
        self._training_loader.had_backward = True
        self._job.forget_used_clips()
        if self.sync_gradients:
            self._job.log({"loss": loss.detach()})
        super().backward(loss, **keywords)

    def _clip_the_mean(self, parameters: list[Tensor], clip: Callable[[], object]) -> None:
        clipped = {id(each) for each in parameters}
        for each in self._inner_optimizers:
            if any(id(parameter) in clipped for parameter in _groups.parameters_of(each)):
                self._job.clip_the_mean(each, clip)

    def clip_grad_norm_(self, parameters: Any, max_norm: float, norm_type: float = 2) -> Any:
        """Under BSP it clips the workers' mean in the step, and returns this worker's norm."""
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if self._job.averages_gradients:
            clip = functools.partial(nn.utils.clip_grad_norm_, parameters, max_norm, norm_type)
            self._clip_the_mean(parameters, clip)
            max_norm = torch.inf
        return super().clip_grad_norm_(parameters, max_norm, norm_type)

    def clip_grad_value_(self, parameters: Any, clip_value: float) -> None:
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if self._job.averages_gradients:
            clip = functools.partial(nn.utils.clip_grad_value_, parameters, clip_value)
            self._clip_the_mean(parameters, clip)
        else:
            super().clip_grad_value_(parameters, clip_value)

    def finish(self) -> None:
        """Says that the loop has ended, and waits for the other workers. The model then has the
        job's final weights."""
        self._evaluation.close()
        self._job.finish()

    def end_training(self) -> None:
        self.finish()
        super().end_training()

    def get_state_dict(self, model: nn.Module, unwrap: bool = True) -> Any:
        """That of the global model."""
        if not self._job.is_open:
            return super().get_state_dict(model, unwrap)
        copies: dict[tuple[int, torch.Size], Tensor] = {}
        with self._job.global_model():
            # Tied weights stay tied.
            return {
                name: copies.setdefault((each.data_ptr(), each.shape), each.to("cpu", copy=True))
                if isinstance(each, Tensor)
                else each
                for name, each in super().get_state_dict(model, unwrap).items()
            }

    @property
    def _saves(self) -> bool:
        """One worker saves. None does in the epochs that a resumed job has done."""
        loader = self._training_loader
        repeats = loader is not None and loader.is_catching_up and self._job.is_open
        return self._job.saves(self._site_size) and not repeats

    def save(self, *arguments: Any, **keywords: Any) -> None:
        if self._saves:
            super().save(*arguments, **keywords)

    def save_model(self, *arguments: Any, **keywords: Any) -> None:
        if self._saves:
            super().save_model(*arguments, **keywords)

    def save_state(self, *arguments: Any, **keywords: Any) -> Any:
        """Saves the global model."""
        loader, config = self._training_loader, self.project_configuration
        if not self._saves:
            config.iteration += 1
            return None
        if config.automatic_checkpoint_naming and self._job.goes_on:
            names = (each.name for each in Path(self.project_dir, "checkpoints").glob("*"))
            taken = [int(found[1]) for each in names if (found := re.search(r"_(\d+)$", each))]
            config.iteration = max(config.iteration, max(taken, default=-1) + 1)
            self.wait_for_everyone()
        with self._job.global_model():
            folder = super().save_state(*arguments, **keywords)
        if loader is not None and self.is_main_process:
            step = self._loaded_step or 0 if self._job.optimizer is None else loader.steps_taken()
            Path(folder, _PLACE_FILE).write_text(json.dumps({"step": step}) + "\n")
        return folder

    def load_state(self, input_dir: str | None = None, *arguments: Any, **keywords: Any) -> None:
        """A new job starts from that state. A job that has steps goes on from its own."""
        if self._job.is_open:
            raise BadInput(
                "the job has begun; call load_state before the training loader's first pass, or after finish()"
            )
        folders: list[str] = []
        hook = self.register_load_state_pre_hook(lambda _, folder: folders.append(folder))
        with hook, self._within_site():
            super().load_state(input_dir, *arguments, **keywords)
        if self._job.optimizer is None:
            place = Path(folders[0], _PLACE_FILE)
            self._loaded_step = json.loads(place.read_text())["step"] if place.exists() else 0
            if self._training_loader is not None:
                self._training_loader.deal.pass_over_epochs(self._loaded_step or 0)
