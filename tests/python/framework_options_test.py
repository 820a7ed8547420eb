"""The frameworks' less common options, with the test as a job's only worker."""

import lightning
import pytest
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader

import tandem

ROWS = torch.arange(22.0)[:, None] / 22


@pytest.fixture(autouse=True)
def in_folder(here, monkeypatch):
    monkeypatch.chdir(here.folder)


class Rows(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(ROWS)


class Line(lightning.LightningModule):
    """Records what Lightning shows it."""

    def __init__(self, interval="step"):
        super().__init__()
        torch.manual_seed(0)
        self.line, self.other = nn.Linear(1, 1), nn.Linear(1, 1)
        self.interval, self.events = interval, []

    def note(self, *what):
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        self.events.append((*what, self.current_epoch, self.global_step, rate))

    def training_step(self, batch, batch_idx):
        batch = batch["rows"] if isinstance(batch, dict) else batch
        self.note("train", batch_idx, batch.tolist())
        return self.line(batch).square().mean()

    def validation_step(self, batch):
        self.note("validate")
        self.log("flat", 1.0)

    def configure_optimizers(self):
        optimizer, schedulers = torch.optim.SGD(self.parameters(), 0.1), torch.optim.lr_scheduler
        if self.interval == "plateau":
            config = {"scheduler": schedulers.ReduceLROnPlateau(optimizer, patience=0)}
            return [optimizer], [config | {"monitor": "flat"}]
        scheduler = schedulers.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": scheduler, "interval": self.interval}]


class TwoOptimizers(Line):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.note("train", batch_idx)
        for optimizer, part in zip(self.optimizers(), (self.line, self.other), strict=True):
            optimizer.zero_grad()
            self.manual_backward(part(batch).square().mean())
            self.clip_gradients(optimizer, 0.1, "value")
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters(), 0.1) for part in (self.line, self.other)]


@pytest.mark.parametrize("sync", ["bsp", None])
@pytest.mark.parametrize(
    ("module", "loader", "options"),
    [
        (lambda: Line("epoch"), DataLoader(ROWS, 4), {"accumulate_grad_batches": 4}),
        (lambda: Line("plateau"), {"rows": DataLoader(ROWS, 4)}, {"limit_train_batches": 3}),
        (Line, DataLoader(ROWS, 4), {"val_check_interval": 2, "max_steps": 9}),
        (Line, DataLoader(ROWS, 4), {"reload_dataloaders_every_n_epochs": 1}),
        (Line, DataLoader(Rows(), 4), {"accumulate_grad_batches": 4}),
        (Line, DataLoader(Rows(), 4), {"limit_train_batches": 3}),
        (TwoOptimizers, DataLoader(ROWS, 4), {}),
    ],
)
def test_lightning_shows_a_module_what_it_would_without_tandem(module, loader, options, sync):
    def fit(strategy):
        trained = module()
        trainer = lightning.Trainer(
            accelerator="cpu",
            strategy=strategy,
            max_epochs=3,
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            **options,
        )
        trainer.fit(trained, loader, DataLoader(ROWS[:1]))
        return trained

    plain, own = fit("auto"), fit(tandem.lightning.Strategy(sync=sync))
    assert own.events == plain.events
    if sync == "bsp":
        torch.testing.assert_close(own.state_dict(), plain.state_dict())


def test_lightning_refuses_two_training_loaders():
    trainer = lightning.Trainer(max_epochs=1, strategy=tandem.lightning.Strategy(), devices=1)
    with pytest.raises(tandem.BadInput, match="one training loader"):
        trainer.fit(Line(), [DataLoader(ROWS), DataLoader(ROWS)])


class Squares(nn.Linear):
    def forward(self, x):
        return {"loss": nn.functional.dropout(super().forward(x), 0.3).square().mean()}


@pytest.mark.parametrize(
    "options",
    [
        {"num_train_epochs": 2.5, "dataloader_drop_last": True, "dataloader_num_workers": 1},
        {"max_steps": 14, "train_sampling_strategy": "sequential", "max_grad_norm": 0},
        {"gradient_accumulation_steps": 4, "data_seed": 3, "logging_strategy": "epoch"},
    ],
)
def test_a_trainer_trains_as_it_would_without_tandem_also_a_second_time(options):
    def train(kind, **settings):
        torch.manual_seed(0)
        arguments = {"per_device_train_batch_size": 4, "learning_rate": 0.01, "logging_steps": 2}
        trainer = kind(
            Squares(1, 4),
            transformers.TrainingArguments("out", use_cpu=True, **arguments | options),
            train_dataset=[{"x": row} for row in ROWS],
            **settings,
        )
        trainer.train()
        trainer.train()
        logs = [row for row in trainer.state.log_history if "loss" in row]
        return trainer.model.state_dict(), logs

    own = train(tandem.transformers.Trainer, sync="bsp")
    torch.testing.assert_close(own, train(transformers.Trainer))


def test_a_trainer_with_nothing_to_resume_says_so():
    arguments = transformers.TrainingArguments("out", use_cpu=True)
    rows = [{"x": row} for row in ROWS]
    trainer = tandem.transformers.Trainer(Squares(1, 1), arguments, train_dataset=rows)
    with pytest.raises(tandem.BadInput, match="out has no checkpoint"):
        trainer.train(resume_from_checkpoint=True)


def test_an_accelerate_loop_may_look_at_a_batch_and_leave_a_pass(here):
    accelerator = tandem.accelerate.Accelerator(cpu=True, job="looks")
    model = nn.Linear(1, 1)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), DataLoader(ROWS, 4)
    )
    assert torch.equal(next(iter(loader)), ROWS[:4])
    seen = []
    for batches in (2, 6):
        for _, batch in zip(range(batches), loader, strict=False):
            seen.append(batch)
            accelerator.backward(model(batch).square().mean())
            optimizer.step()
        with torch.no_grad():
            assert torch.equal(torch.cat(list(loader)), ROWS)
    accelerator.end_training()
    assert torch.equal(torch.cat(seen), torch.cat([ROWS[:8], ROWS]))
    assert here.job()["state"] == "SUCCEEDED"


def test_an_accelerate_loop_that_has_raised_resumes_in_its_epoch():
    seen = []

    def train(accelerator, fails_at):
        torch.manual_seed(0)
        model = nn.Linear(1, 1)
        model, optimizer, loader = accelerator.prepare(
            model, torch.optim.SGD(model.parameters(), 0.1), DataLoader(ROWS, 4)
        )
        for _ in range(3):
            for batch in loader:
                if len(seen) == fails_at:
                    raise RuntimeError("the test's fault")
                seen.append(batch)
                accelerator.backward(model(batch).square().mean())
                optimizer.step()
        accelerator.finish()

    first = tandem.accelerate.Accelerator(cpu=True, job="raises")
    with pytest.raises(RuntimeError, match="the test's fault"):
        train(first, 8)
    first.tandem_optimizer.close(wait=False)
    train(tandem.accelerate.Accelerator(cpu=True, job="raises"), None)
    assert torch.equal(torch.cat(seen), ROWS.repeat(3, 1))


def prepared(job):
    accelerator = tandem.accelerate.Accelerator(cpu=True, job=job)
    torch.manual_seed(0)
    model = nn.Linear(1, 1)
    return accelerator, *accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), DataLoader(ROWS, 4)
    )


def run_epoch(accelerator, model, optimizer, loader):
    for batch in loader:
        accelerator.backward(model(batch).square().mean())
        optimizer.step()


def test_an_accelerate_loop_may_measure_on_its_training_loader():
    accelerator, *_, loader = parts = prepared("measures")
    for epoch in range(2):
        run_epoch(*parts)
        assert torch.equal(torch.cat(list(loader)), ROWS)
        assert accelerator.global_step == 6 * (epoch + 1)
    accelerator.finish()


def test_a_resumed_accelerate_loop_keeps_its_earlier_files_and_refuses_a_newer_state(here):
    accelerator, *_ = parts = prepared("newer")
    for _ in range(2):
        run_epoch(*parts)
    accelerator.save_state("state")
    accelerator.finish()

    accelerator, *_ = parts = prepared("older")
    run_epoch(*parts)
    accelerator.tandem_optimizer.close(wait=False)
    accelerator, *_ = parts = prepared("older")
    accelerator.load_state("state")
    with pytest.raises(
        tandem.BadInput, match="at step 6, but load_state has moved the loop on to step 12"
    ):
        run_epoch(*parts)

    accelerator, model, *_ = parts = prepared("older")
    for epoch in range(2):
        run_epoch(*parts)
        accelerator.save_model(model, f"epoch-{epoch}")
    accelerator.finish()
    assert [each.name for each in here.folder.glob("epoch-*")] == ["epoch-1"]


def test_a_resumed_lightning_job_keeps_its_best_checkpoint():
    class Worsening(Line):
        def training_step(self, batch, batch_idx):
            if self.global_step == self.fails_at:
                raise RuntimeError("the test's fault")
            return super().training_step(batch, batch_idx)

        def validation_step(self, batch):
            self.log("error", float(self.current_epoch))

    def fit(fails_at):
        module = Worsening()
        module.fails_at = fails_at
        best = lightning.pytorch.callbacks.ModelCheckpoint(
            "saved", "best", monitor="error", enable_version_counter=False
        )
        strategy = tandem.lightning.Strategy(job="best")
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=3, callbacks=[best], strategy=strategy, logger=False
        )
        trainer.fit(module, DataLoader(ROWS, 4), DataLoader(ROWS, 22))
        return best

    with pytest.raises(RuntimeError, match="the test's fault"):
        fit(8)
    assert fit(None).best_model_score == 0 and torch.load("saved/best.ckpt")["epoch"] == 0
