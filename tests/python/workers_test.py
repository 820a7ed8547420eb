"""Several PyTorch programs as the workers of one job."""

import json
import signal
import sys

import pytest
from conftest import AFTER_A_CLEAN_EXIT, HERE, reports


def run_all(cluster, scenario, workers, *arguments):
    for process in [cluster.script(scenario, rank, workers, *arguments) for rank in range(workers)]:
        process.succeeds()


def training_on(workers, beyond=0):
    return lambda job: (
        len(job["workers"]) == workers
        and all(each["rounds"] > beyond and each["steps"] > 0 for each in job["workers"])
    )


def test_bsp_follows_ddp_to_rounding_error(cluster):
    cluster.env["GLOO_SOCKET_IFNAME"] = "lo"
    run_all(cluster, "beside_ddp", 3)
    results = reports(cluster, range(3))
    print("the largest difference from DDP:", results[0]["error"])
    assert results[0]["moved"] > 0.05
    assert all(each["error"] < 2e-6 and each["steps"] == 40 for each in results)
    assert results[0]["state"] == results[1]["state"] == results[2]["state"]


@pytest.mark.parametrize("sync", ["bsp", "losp"])
def test_a_killed_worker_comes_back_with_the_weights_and_the_schedule(cluster, sync):
    cluster.daemon("server", f"listen: '127.0.0.1:0' coordinator: '{cluster.address}'")
    workers = [cluster.script("until_told", rank, 3, sync) for rank in range(3)]
    cluster.job(lambda job: training_on(3)(job) and job["steps"] > 200)
    workers[0].kill()
    job = cluster.job(training_on(2))
    job = cluster.job(training_on(2, beyond=job["rounds"] + 5))
    workers[0] = cluster.script("until_told", 0, 3, sync)
    cluster.job(training_on(3, beyond=job["rounds"]))
    (cluster.folder / "stop").touch()
    for worker in workers:
        worker.succeeds()

    back, *others = reports(cluster, range(3))
    assert all(
        each["weights"] == back["weights"] and each["table"] == back["table"] for each in others
    )
    assert back["first"]["step"] > 200 and back["first"]["schedule"] > 100
    assert back["first"]["loss"] < 0.5 * others[0]["first"]["loss"]
    if sync == "bsp":
        assert back["first"]["updates"] == back["first"]["schedule"]
    assert cluster.job()["state"] == "SUCCEEDED"


def test_a_frozen_worker_is_given_up_and_joins_again(bare):
    bare.coordinator("member_timeout_seconds: 2")
    workers = [bare.script("until_told", rank, 2, "bsp") for rank in range(2)]
    bare.job(training_on(2))
    workers[1].send_signal(signal.SIGSTOP)
    rounds = bare.job(training_on(1))["rounds"]
    workers[1].send_signal(signal.SIGCONT)
    bare.job(training_on(2, beyond=rounds + 5))
    (bare.folder / "stop").touch()
    workers[0].succeeds()
    assert "joins it again" in workers[1].succeeds()
    first, second = reports(bare, range(2))
    assert first["weights"] == second["weights"]


def test_a_job_that_loses_every_worker_goes_on_from_its_checkpoint(cluster):
    settings = json.dumps({"checkpoint": {"every_rounds": 50}})
    worker = cluster.script("until_told", 0, 1, "bsp", settings)
    saved = cluster.job(lambda job: job.get("checkpoint_round", 0) >= 100)
    worker.kill()
    (cluster.folder / "stop").touch()
    cluster.script("until_told", 0, 1, "bsp", settings).succeeds()
    first = reports(cluster, [0])[0]["first"]
    assert first["step"] >= 100 and first["schedule"] == first["updates"] == first["step"] + 1
    assert cluster.job()["id"] == saved["id"]


@pytest.mark.parametrize("sync", ["bsp", "losp"])
def test_workers_that_run_out_of_batches_hang_nobody_and_get_the_final_model(cluster, sync):
    run_all(cluster, "uneven", 3, sync)
    idle, busy = reports(cluster, [0, 2])
    assert idle["weights"] == busy["weights"] == pytest.approx([1, -2, 0, 0, 0, 0, 0, 0], abs=0.02)


@pytest.mark.parametrize("sync", ["local_sgd {period: 4}", "losp {min_steps: 4 max_steps: 8}"])
def test_a_worker_with_a_wrong_rate_spoils_nothing_and_is_named(cluster, sync):
    *sound, mistuned = [cluster.script("mistuned", rank, 3, sync) for rank in range(3)]
    assert "check its learning rate" in mistuned.fails()
    for worker in sound:
        worker.succeeds()
    # The labels' variance is 5.
    assert reports(cluster, [0])[0]["loss"] < 0.2
    job = cluster.job(lambda job: job["state"] == "SUCCEEDED")
    assert "set aside worker" in job["warning"] and "times as large" in job["warning"]


def test_a_worker_that_opposes_the_others_is_set_aside_and_named(cluster):
    *sound, flipped = [cluster.script("flipped", rank, 4) for rank in range(4)]
    assert "keep disagreeing with the other workers" in flipped.fails()
    for worker in sound:
        worker.succeeds()
    assert reports(cluster, [0])[0]["loss"] < 0.2
    assert "set aside worker" in cluster.job(lambda job: job["state"] == "SUCCEEDED")["warning"]


@pytest.mark.parametrize("trouble", ["slow", "closes"])
def test_leases_give_a_troubled_workers_batches_to_the_other_and_each_example_once(
    cluster, trouble
):
    run_all(cluster, "leased", 2, trouble)
    sound, troubled = (each["seen"] for each in reports(cluster, range(2)))
    assert sorted(sound + troubled) == sorted([*range(400)] * 3)
    assert 0 < len(troubled) < len(sound)


def test_leases_survive_a_peek_a_test_pass_paired_loaders_and_repeated_epochs(cluster):
    run_all(cluster, "leased_habits", 2)
    first, second = reports(cluster, range(2))
    assert sorted(first["seen"] + second["seen"]) == sorted([*range(103)] * 4)
    assert first["tested"] == [13] * 4


def test_models_that_differ_are_refused_by_name_and_shape(cluster):
    refusal = "it has 1.weight [5, 3] where the job has 1.weight [4, 3]"
    for worker in [cluster.script("waits", rank, 2, 4 + rank) for rank in range(2)]:
        assert refusal in worker.fails()

    first = cluster.script("waits", 0, 1)
    cluster.job(training_on(1))
    assert refusal in cluster.script("waits", 1, 1, 5).fails()
    assert "another `push`" in cluster.script("waits", 1, 1, 4, '{"push": "half"}').fails()
    (cluster.folder / "stop").touch()
    first.succeeds()


def test_a_lost_cluster_raises_after_the_timeout(cluster):
    worker = cluster.script("waits", 0, 1, 4, '{"timeout": 2}')
    cluster.job(training_on(1))
    cluster.server.kill()
    assert "ClusterLost: cannot reach the coordinator" in worker.fails()
    assert "has waited for 2 s" in worker.output


def test_ctrl_c_ends_a_wait_and_a_cancel_ends_a_worker(cluster):
    waiting = cluster.script("waits", 0, 2)
    cluster.job(lambda job: job["waiting_for"] == "workers: 1 of 2 have come")
    waiting.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in waiting.fails()

    alone = cluster.script("waits", 0, 1)
    cluster.tandem("cancel", cluster.job(training_on(1))["id"])
    assert "was cancelled" in alone.fails()


@pytest.mark.parametrize("sync", ["bsp", "losp"])
def test_workers_share_an_embedding(cluster, sync):
    run_all(cluster, "rows", 2, sync)
    assert reports(cluster, [1])[0] == pytest.approx({"own": 2, "other": 1}, abs=0.01)
    assert cluster.job()["table_rows"] == 20


def test_launch_deals_each_example_once_an_epoch(bare):
    bare.tandem(
        "launch",
        "--workers",
        2,
        "--dir",
        "out",
        "--report",
        "job.json",
        HERE / "scenarios.py",
        "dealt",
    )
    first, second = (each["seen"] for each in reports(bare, range(2)))
    for epoch in range(3):
        assert sorted(first[epoch] + second[epoch]) == list(range(103))
    assert first[0] != first[1]
    assert json.loads((bare.folder / "job.json").read_text())["steps"] == 39
    assert (bare.folder / "out/model.safetensors").exists()


def test_launch_restarts_a_killed_worker_and_stops_at_a_broken_script(bare):
    bare.tandem("launch", "--workers", 2, HERE / "scenarios.py", "crashes_once")
    assert int((bare.folder / "back").read_text()) >= 10

    (bare.folder / "broken.py").write_text(
        "import os, signal\nassert os.environ['TANDEM_RANK'] == '0'\nsignal.pause()"
    )
    done = bare.tandem("launch", "--workers", 2, "broken.py", check=False)
    assert done.returncode == 1 and "worker 1 exited with status 1" in done.stderr


def test_an_exit_with_an_error_does_not_finish_the_job(cluster):
    script = "import sys, torch, tandem; m = torch.nn.Linear(1, 1); tandem.Optimizer(torch.optim.SGD(m.parameters()), m, job='x'); sys.exit(int(sys.argv[1]))"
    cluster.start(sys.executable, "-c", script, 1).fails()
    cluster.job(lambda job: job["state"] == "QUEUED")
    cluster.start(sys.executable, "-c", script, 0).succeeds()
    assert [job["state"] for job in cluster.status()["jobs"]] == ["CANCELLED", AFTER_A_CLEAN_EXIT]
