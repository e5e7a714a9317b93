"""How trials share nodes, and what a search says while nodes come and go, without Ray."""

from types import SimpleNamespace

import pytest

from pipeline.errors import SearchFailed
from pipeline.execution import tuner
from pipeline.execution.nodes import Admission, Checked, NodeCheck, Watchdog
from pipeline.execution.workers import Capacity, Finding, LiveNode, Node, Workers, declared_workers
from search_spaces.schema import Phase
from tests.pipeline.engine.test_study import open_phase
from tests.support.toy_stage import write_search
from trainables.core.errors import InputError
from trainables.core.hardware import Hardware

HEAD, GPU = LiveNode("head", Node(0, 0), True), LiveNode("worker", Node(4, 1), False)
ON_A_GPU = Workers(9, 4, 1)
FIT, UNFIT = Checked([], offer="a GPU"), Checked([Finding("problem", "node worker lacks torch.")])


@pytest.mark.parametrize(
    ("nodes", "phase", "expected"),
    [
        ([(2, 0)], {"trials": 6}, (2, 1, 0)),
        ([(16, 0)], {"trials": 6}, (3, 5, 0)),
        ([(2, 0)], {"trials": 2}, (1, 2, 0)),
        ([(2, 0)], {"trials": 2, "cpus_per_trial": 1}, (2, 1, 0)),
        ([(16, 0)], {"trials": 6, "cpus_per_trial": 1, "space": {"layers": [1, 2]}}, (3, 1, 0)),
        ([(16, 0)], {"trials": 6, "cpus_per_trial": 1}, (6, 1, 0)),
        ([(16, 1)], {"trials": 9}, (1, 16, 1)),
        ([(16, 4)], {"trials": 9}, (4, 4, 1)),
        ([(16, 2)], {"trials": 9, "trials_per_gpu": 4}, (8, 2, 0.25)),
        ([(16, 2)], {"trials": 2, "trials_per_gpu": 4}, (2, 8, 1)),
        ([(16, 2)], {"trials": 9, "gpus_per_trial": 0, "cpus_per_trial": 8}, (2, 8, 0)),
        ([(64, 0), (4, 1), (16, 2)], {"trials": 9}, (3, 4, 1)),
    ],
)
def test_workers_share_the_machines(nodes, phase, expected):
    nodes = [Node(*node) for node in nodes]
    workers = Workers.sharing(nodes, Phase(stage="scratch", **phase))
    assert (workers.count_on(nodes), workers.cpus, workers.gpus) == expected


@pytest.mark.parametrize(
    ("stage", "cores", "expected"),
    [("scratch", [2], (2, 1)), ("hub", [2], (1, 2)), ("hub", [10], (2, 5)), ("hub", [4, 4], (2, 4))],
)
def test_a_pretrained_encoder_that_fills_the_time_gets_several_cores(stage, cores, expected):
    nodes = [Node(count, 0) for count in cores]
    workers = Workers.sharing(nodes, Phase(stage=stage, trials="auto", pruner="race"))
    assert (workers.count_on(nodes), workers.cpus) == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("gpus_per_trial=1.5", "gpus_per_trial"),
        ("gpus_per_trial=99", "no node has"),
        ("cpus_per_trial=9999", "no node has"),
    ],
)
def test_a_request_that_this_machine_cannot_meet_is_bad_input(cli, tmp_path, setting, expected):
    status, _, err = cli("search", write_search(tmp_path / "toy.yaml", one={}), "--data", "sample", "--set", setting)
    assert (status, expected in err, (tmp_path / "spantune-runs/runs").exists()) == (2, True, False)


def test_workers_to_come_can_be_declared(monkeypatch):
    monkeypatch.setenv("SPANTUNE_SCALES_TO", "2x4cpu+1gpu, 1x16CPU")
    assert declared_workers() == [Node(4, 1), Node(4, 1), Node(16, 0)]
    assert Capacity({"h": HEAD, "w": GPU}, declared_workers()).possible == [HEAD.size, *declared_workers()]
    monkeypatch.setenv("SPANTUNE_SCALES_TO", "many")
    with pytest.raises(InputError, match=r"8x4cpu\+1gpu"):
        declared_workers()


@pytest.fixture
def world(monkeypatch, capsys):
    """Its nodes and its clock are what a watchdog sees."""
    world = SimpleNamespace(live={"h": HEAD}, now=0.0, answers={})
    clock = SimpleNamespace(monotonic=lambda: world.now, time=lambda: world.now)
    monkeypatch.setattr("pipeline.execution.nodes.time", clock)
    monkeypatch.setattr(Capacity, "present", lambda scales_to=(): Capacity(dict(world.live), list(scales_to)))

    def wait(dog, seconds):
        for _ in range(seconds):
            world.now += 1
            dog.watch(ON_A_GPU, is_waiting=True)
        return capsys.readouterr().err

    class Check:
        def __init__(self, key, node):
            self.key, self._began = key, world.now

        is_overdue = NodeCheck.is_overdue

        def result(self):
            return world.answers.get(self.key)

        def close(self):
            pass

    def watchdog_of(scales_to=(), **options):
        return Watchdog(Capacity.present(scales_to), Admission(dict.fromkeys(world.live, Hardware()), Check), **options)

    world.wait, world.watchdog = wait, watchdog_of
    return world


def test_a_cluster_that_is_scaling_up_is_waited_for_visibly_and_new_nodes_are_checked(world):
    dog = world.watchdog([GPU.size])
    assert world.wait(dog, 600).count("Waiting for the autoscaler to bring a node with 4 CPUs and 1 GPU") == 10
    world.live["w"] = GPU
    assert ("Waiting for the check" in world.wait(dog, 70), dog.is_fit("w")) == (True, None)
    world.answers["w"] = FIT
    assert (world.wait(dog, 5), dog.is_fit("w")) == ("Node worker has joined, with a GPU.\n", True)


def test_a_silent_node_is_left_out_until_it_answers(world):
    dog = world.watchdog([GPU.size])
    world.live["w"] = GPU
    assert world.wait(dog, 800).count("warning: node worker does not answer") == 1
    assert (dog.is_fit("w"), dog.admission.selector) == (False, {"ray.io/node-id": "!in(w)"})
    world.answers["w"] = FIT
    assert ("has joined" in world.wait(dog, 5), dog.is_fit("w"), dog.admission.selector) == (True, True, {})


def test_nodes_that_are_slow_to_start_end_no_search_and_are_not_avoided(world):
    dog = world.watchdog([GPU.size])
    world.live |= dict.fromkeys("abc", GPU)
    assert ("warning" in world.wait(dog, 600), dog.admission.selector) == (False, {})
    world.answers = dict.fromkeys("abc", FIT)
    assert world.wait(dog, 5).count("has joined") == 3


@pytest.mark.parametrize(("unfit", "seconds"), [("abc", 5), ("a", 905)])
def test_an_autoscaler_that_brings_only_unfit_nodes_ends_the_search(world, unfit, seconds):
    dog = world.watchdog([GPU.size])
    world.live |= dict.fromkeys(unfit, GPU)
    world.answers = dict.fromkeys(unfit, UNFIT)
    world.wait(dog, seconds - 5)
    with pytest.raises(SearchFailed, match=r"no fit node .* has come.* lacks torch"):
        world.wait(dog, 10)


def test_the_check_of_one_node_holds_up_no_trial_that_another_can_take(world, plan_of, monkeypatch):
    taken = []
    monkeypatch.setattr(tuner, "node_of", lambda trial: trial.node)
    monkeypatch.setattr(tuner, "actor_of", lambda trial: SimpleNamespace(take=SimpleNamespace(remote=taken.append)))
    world.live["old"] = GPU
    searcher = tuner.StudySearcher(open_phase(plan_of(1)), ON_A_GPU, world.watchdog())
    world.live["new"] = GPU
    held = SimpleNamespace(trial_id="a", node="new")
    assert (bool(searcher.suggest("a")), searcher.start(held), taken) == (True, True, [])
    assert (bool(searcher.suggest("b")), searcher.suggest("c")) == (True, None)
    assert (searcher.start(SimpleNamespace(trial_id="b", node="old")), searcher.numbers) == (True, {"b": 0})
    assert (searcher.start(held), len(taken)) == (False, 1)


def test_the_loss_of_the_last_worker_ends_the_search_after_a_while(world):
    world.live["w"] = GPU
    dog = world.watchdog()
    del world.live["w"]
    said = world.wait(dog, 20)
    assert ("worker has left" in said, "Waiting up to 2:00" in said, dog.has_just_lost_a_node) == (True, True, True)
    with pytest.raises(SearchFailed, match="no node with 4 CPUs and 1 GPU is left"):
        world.wait(dog, 120)


def test_workers_that_other_jobs_hold_are_waited_for(world):
    world.live["w"] = GPU
    assert "Other jobs may hold them" in world.wait(world.watchdog(), 300)


def test_hours_end_the_wait_for_a_node(world):
    dog = world.watchdog([GPU.size], ends_at=500)
    world.wait(dog, 499)
    with pytest.raises(SearchFailed, match="--hours ran out while waiting"):
        world.wait(dog, 5)


def test_a_private_ray_that_starts_no_worker_is_not_waited_for_for_ever(world):
    dog = world.watchdog(is_private=True)
    assert not world.wait(dog, 290)
    with pytest.raises(SearchFailed, match="cannot start a worker"):
        world.wait(dog, 20)


def test_a_private_ray_that_has_died_ends_the_search_at_once(world):
    dog, world.live = world.watchdog(is_private=True), {}
    with pytest.raises(SearchFailed, match="Ray has died"):
        world.wait(dog, 1)
