"""Scripts that are stopped or fail, and are run again."""

import json
import signal
import sys
import textwrap

import pytest
from conftest import AFTER_A_CLEAN_EXIT, BIN, HERE, Cluster, eventually, reports

STEPS = 120


def start(cluster, rank, workers=2, **settings):
    script = HERE / "resumable.py"
    return cluster.start(
        sys.executable, script, json.dumps(settings), RANK=str(rank), WORLD_SIZE=str(workers)
    )


def start_both(cluster, **settings):
    return [start(cluster, rank, **settings) for rank in range(2)]


def steps(cluster, rank):
    log = cluster.folder / f"steps-{rank}.log"
    return log.read_text().splitlines() if log.exists() else []


def slow_down_at(cluster, step):
    (cluster.folder / "slow").write_text(str(step))


def await_step(cluster, step):
    eventually(lambda: len(steps(cluster, 0)) >= step)


def outcome(cluster):
    return [steps(cluster, rank) for rank in range(2)], reports(cluster, range(2))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("unbroken"))
    cluster.tandem("launch", "--workers", 2, HERE / "resumable.py", "{}")
    assert len(steps(cluster, 0)) == STEPS
    return outcome(cluster)


def test_every_way_of_stopping_leaves_the_steps_and_the_hash_of_an_unbroken_run(bare, unbroken):
    def start_shard():
        return bare.daemon(
            "server", f"name: 'shard' listen: '127.0.0.1:0' coordinator: '{bare.address}'"
        )

    def stop(processes, number):
        slow_down_at(bare, target := len(steps(bare, 0)) + 9)
        await_step(bare, target)
        for process in processes:
            process.send_signal(number)
        return [process.wait(180) for process in processes]

    slow_down_at(bare, 0)
    bare.coordinator("roles: COORDINATOR")
    shard = start_shard()
    workers = start_both(bare, min_workers=2)

    assert stop(workers[1:], signal.SIGTERM) == [143]
    workers[1] = start(bare, 1, min_workers=2)
    assert stop([shard], signal.SIGTERM) == [0]
    shard = start_shard()
    assert stop([bare.server], signal.SIGTERM) == [0]
    bare.coordinator("roles: COORDINATOR")
    stop(workers, signal.SIGINT)
    assert all("KeyboardInterrupt" in worker.output for worker in workers)
    # From here on the job could do without either worker.
    workers = start_both(bare)
    assert stop([bare.server, shard, *workers], signal.SIGTERM) == [0, 0, 143, 143]
    bare.coordinator()
    workers = start_both(bare)
    stop([], signal.SIGTERM)
    bare.tandem("cancel", bare.job()["id"])
    assert all("was cancelled" in worker.fails() for worker in workers)

    (bare.folder / "slow").unlink()
    for worker in start_both(bare):
        worker.succeeds()
    assert outcome(bare) == unbroken


@pytest.mark.parametrize("sync", ["bsp", "losp"])
def test_launch_resumes_after_ctrl_c_and_after_a_failure(bare, unbroken, sync):
    def launch(**settings):
        text = json.dumps(settings | {"sync": sync})
        return bare.start(
            BIN / "tandem", "launch", "--workers", 2, "--dir", "out", HERE / "resumable.py", text
        )

    slow_down_at(bare, 25)
    first = launch()
    await_step(bare, 25)
    first.send_signal(signal.SIGINT)
    output = first.fails()
    assert "To resume" in output.splitlines()[-1] and "JobFailed" not in output
    assert output.count("KeyboardInterrupt") == 2
    (bare.folder / "slow").unlink()
    if sync == "bsp":
        failed = launch(fail_at=70).fails()
        assert "diverged" in failed and "To resume" in failed and len(steps(bare, 1)) == 70
    launch().succeeds()
    own_steps, models = outcome(bare)
    assert own_steps == unbroken[0] and models[0] == models[1]
    assert sync != "bsp" or models == unbroken[1]


def test_another_run_under_a_stopped_jobs_name_is_refused_with_what_differs(cluster):
    start(cluster, 0, 1, fail_at=10).fails()
    assert cluster.job()["state"] == "QUEUED"
    for change, message in [
        ({"length": 400}, "the scheduler's factor at step 1 was 0.995 and is 0.9975"),
        ({"rate": 0.02}, "the optimizer's lr was 0.01 and is 0.02"),
        ({"batch_size": 8}, "the Sampler's batch_size was 4 and is 8"),
        ({"data_seed": 1}, "the Sampler's digest of the data was"),
        ({"model_seed": 1}, "0.weight started from other values"),
    ]:
        output = start(cluster, 0, 1, **change).fails()
        assert message in output and "accept_changes=True" in output and "another name" in output
    assert len(steps(cluster, 0)) == 10

    start(cluster, 0, 1, length=400, accept_changes=True).succeeds()
    assert len(steps(cluster, 0)) == 2 * STEPS
    assert steps(cluster, 0)[10].endswith(f" {0.01 * (1 - 10 / 400):.6g}")


def test_a_script_that_sets_no_seed_resumes(cluster):
    start(cluster, 0, 1, seeded=False, fail_at=10).fails()
    start(cluster, 0, 1, seeded=False).succeeds()
    assert len(steps(cluster, 0)) == 2 * STEPS


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("pass", "SUCCEEDED"),
        ("raise SystemExit(0)", AFTER_A_CLEAN_EXIT),
        ("raise SystemExit('diverged')", "QUEUED"),
        ("sys.exit(3)", "QUEUED"),
        ("try: 1 / 0\nfinally: optimizer.close()", "QUEUED"),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(600)", "QUEUED"),
    ],
)
def test_only_a_script_that_has_finished_finishes_its_job(cluster, ending, state):
    script = f"""
import os, signal, sys, time, torch, tandem
model = torch.nn.Linear(1, 1)
optimizer = tandem.Optimizer(torch.optim.SGD(model.parameters()), model, job="x")
for _ in range(5):
    model(torch.ones(1)).sum().backward()
    optimizer.step()
{ending}"""
    cluster.start(sys.executable, "-c", script).wait(180)
    job = cluster.job()
    assert (job["state"], job["steps"]) == (state, 5) and "checkpoint_round" in job


SMALL_LOOP = """
import os, signal, sys, torch, tandem
model = torch.nn.Linear(1, 1)
inner = torch.optim.SGD(model.parameters(), 1)
optimizer = tandem.Optimizer(inner, model, job="x")
def closure():
    model(torch.ones(1)).sum().backward()
"""


def run_loop(cluster, loop, **env):
    return cluster.start(sys.executable, "-c", SMALL_LOOP + textwrap.dedent(loop), **env)


@pytest.mark.parametrize("handler", ["sys.exit(0)", "told.append(1)"])
@pytest.mark.parametrize("inside", [False, True])
def test_a_script_that_its_own_handler_ends_has_not_finished(cluster, handler, inside):
    loop = f"""
        told = []
        signal.signal(signal.SIGTERM, lambda *_: {handler})
        for _ in range(4):
            optimizer.step(closure)
        optimizer.step(lambda: {inside} and signal.raise_signal(signal.SIGTERM))
        {inside} or signal.raise_signal(signal.SIGTERM)
        assert told
        optimizer.close()"""
    run_loop(cluster, loop).succeeds()
    job = cluster.job()
    assert (job["state"], job["steps"]) == ("QUEUED", 5) and "checkpoint_round" in job


def test_a_closure_that_fails_leaves_a_checkpoint_and_a_loop_may_not_start_over(cluster):
    loop = "for _ in range({}, 8): optimizer.step(closure)\n"
    failure = "optimizer.step(lambda: sys.exit('diverged'))"
    assert "diverged" in run_loop(cluster, loop.format(4) + failure).fails()
    assert "would take its first steps again" in run_loop(cluster, loop.format(0)).fails()
    run_loop(cluster, loop.format("optimizer.global_step")).succeeds()
    job = cluster.job()
    assert (job["state"], job["steps"]) == ("SUCCEEDED", 8)


def test_a_rate_that_falls_each_epoch_is_right_after_a_failure_in_validation(cluster):
    loop = """
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        sampler = tandem.Sampler(range(4), batch_size=1)
        for epoch in range(4):
            for _ in sampler:
                optimizer.step(closure)
                print("rate", epoch, inner.param_groups[0]["lr"])
            assert epoch != int(os.environ["FAIL_IN"])
            scheduler.step()"""
    output = run_loop(cluster, loop, FAIL_IN="1").fails()
    output += run_loop(cluster, loop, FAIL_IN="-1").succeeds()
    rates = [line for line in output.splitlines() if line.startswith("rate")]
    expected = [f"rate {epoch} {rate}" for epoch, rate in enumerate([1, 0.5, 0.25, 0.125])]
    assert rates == sorted(4 * expected)


def test_a_job_does_not_succeed_without_the_batches_of_a_killed_worker(cluster):
    loop = """
        import time
        for _ in tandem.Sampler(range(40), batch_size=1):
            optimizer.step(closure)
            while os.environ["SLOW"] and os.path.exists("ended"):
                time.sleep(1)
            time.sleep(0.3 * bool(os.environ["SLOW"]))
        optimizer.log(ended=1)
        open("ended", "w").close()
        optimizer.close()"""
    fast, slow = (
        run_loop(cluster, loop, RANK=str(rank), WORLD_SIZE="2", SLOW=rank * "1") for rank in (0, 1)
    )
    cluster.job(lambda job: "ended" in json.dumps(job))
    slow.kill()
    assert "it had batches left" in fast.fails()
    assert cluster.job()["state"] == "FAILED"
    run_loop(cluster, loop, SLOW="").succeeds()
    assert cluster.job()["state"] == "SUCCEEDED" and cluster.job()["examples"] == 40


def printed(processes, word):
    lines = [line.split() for each in processes for line in each.output.splitlines()]
    return [line[1:] for line in lines if line[:1] == [word]]


def test_unequal_loops_with_no_sampler_each_go_on_from_their_own_step(cluster):
    loop = """
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 32)
        for step in range(optimizer.global_step, 32):
            while step == int(os.environ["FAIL_AT"]):
                open(f"waits-{tandem.rank()}", "w").close()
                assert not (os.path.exists("waits-0") and os.path.exists("waits-1"))
            optimizer.step(closure)
            print("step", step, inner.param_groups[0]["lr"])
            scheduler.step()"""

    def run(*failures):
        return [
            run_loop(cluster, loop, RANK=str(rank), WORLD_SIZE="2", FAIL_AT=str(step))
            for rank, step in enumerate(failures)
        ]

    failed = run(14, 10)
    for each in failed:
        each.fails()
    for before, after in zip(failed, run(-1, -1), strict=True):
        after.succeeds()
        taken = [(int(step), float(rate)) for step, rate in printed([before, after], "step")]
        assert taken == [(step, 1 - step / 32) for step in range(32)]


def test_under_bsp_the_others_take_each_batch_of_a_failed_worker_once(cluster):
    loop = SMALL_LOOP.replace('job="x"', 'job="x", sync="bsp"') + textwrap.dedent("""
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 100)
        for step, batch in enumerate(tandem.Sampler(range(200), batch_size=1, shuffle=False)):
            assert (tandem.rank(), step) != (1, 10)
            optimizer.step(closure)
            print("batch", batch, inner.param_groups[0]["lr"])
            scheduler.step()""")
    stays, fails = (
        cluster.start(sys.executable, "-c", loop, RANK=str(rank), WORLD_SIZE="2") for rank in (0, 1)
    )
    fails.fails()
    stays.succeeds()
    taken = printed([stays, fails], "batch")
    assert sorted(int(batch) for batch, _ in taken) == list(range(200))
    assert min(float(rate) for _, rate in taken) == 0


def test_launch_keeps_the_model_of_a_resumed_last_phase(bare):
    (bare.folder / "phases.py").write_text(
        SMALL_LOOP
        + textwrap.dedent("""
        optimizer.close()
        optimizer = tandem.Optimizer(inner, model, job="second")
        for step in range(optimizer.global_step, 4):
            assert step != 2 or os.path.exists("mended")
            optimizer.step(closure)""")
    )
    command = ("launch", "--workers", 1, "--dir", "out", "--report", "report.json", "phases.py")
    assert "To resume" in bare.tandem(*command, check=False).stderr
    (bare.folder / "mended").touch()
    bare.tandem(*command)
    report = json.loads((bare.folder / "report.json").read_text())
    assert (report["name"], report["steps"]) == ("second", 4)


def test_a_trainer_takes_exactly_its_remaining_steps(cluster):
    pytest.importorskip("transformers")

    def train(job, *arguments, **env):
        return cluster.start(sys.executable, HERE / "trainer_script.py", *arguments, JOB=job, **env)

    weight = train("unbroken").succeeds().splitlines()[-1]
    expected = steps(cluster, 0)
    (cluster.folder / "steps-0.log").unlink()
    assert "KeyboardInterrupt" in train("broken", INTERRUPT_AT="45").fails()
    assert 45 < len(steps(cluster, 0)) < len(expected) == 160
    refused = train("broken", "trainer/checkpoint-40").fails()
    assert "leave out the load or resume_from_checkpoint" in refused
    assert train("broken").succeeds().splitlines()[-1] == weight
    assert steps(cluster, 0) == expected
