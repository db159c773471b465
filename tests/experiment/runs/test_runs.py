import csv
import errno
import json
import os
import shutil
import signal

import chex
import jax
import numpy as np
import optax
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import purerl
from benchmarks.kills import outcome
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.runs import checkpoints, folders
from purerl.experiment.runs.logs import read_metrics, write_metrics
from purerl.experiment.runs.run import next_save
from purerl.training import driver
from purerl.training.parallel import placement
from tests.probes import lane, tiny

CFG = tiny(
    "gymnax/CartPole-v1",
    total_timesteps=12 * 64,
    num_logs=4,
    eval_episodes=2,
    schedules={"learning_rate": purerl.LinearSchedule()},
)
SEEDS = [7, 2]


def run(folder, cfg=CFG, seeds=SEEDS, **options):
    # Saves fall between log points, so they hold a tally that is half full.
    return purerl.run(cfg, folder, seeds, **{"checkpoint_every": 5 * 64} | options)


def names(folder):
    return {path.name for path in folder.iterdir()}


def at(steps, act):
    return lambda _, metrics: metrics["timesteps"][0] == steps and act()


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quiet")
    return folder, run(folder)


@pytest.fixture
def copy(quiet, tmp_path):
    return shutil.copytree(quiet[0], tmp_path / "copy")


def test_it_is_train_seeds_with_a_folder_that_explains_itself(quiet):
    folder, result = quiet
    chex.assert_trees_all_equal(result, purerl.train_seeds(CFG, SEEDS))
    assert purerl.load_config(folder / "config.yaml") == CFG
    assert json.loads((folder / "run.json").read_text())["versions"]["jax"] == jax.__version__
    assert names(folder / "checkpoints") == {"640", "768"}

    rows = list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))
    assert [(row["timesteps"], row["seed"]) for row in rows] == [
        (str(steps), str(seed)) for steps in (192, 384, 576, 768) for seed in SEEDS
    ]
    for name, values in result.metrics.items():
        np.testing.assert_array_equal([np.float32(row[name]) for row in rows], values.T.ravel())


def test_a_loaded_policy_acts_like_its_lane(quiet):
    folder, result = quiet
    cfg, state = purerl.load(folder, 2)
    obs, key = np.random.default_rng(0).normal(size=(64, 4)), jax.random.key(0)
    actions = [purerl.make_policy(cfg, x)(obs, key) for x in (state, lane(result.state, 1))]
    assert cfg == CFG
    np.testing.assert_array_equal(*actions)
    chex.assert_trees_all_equal(state.normalizers, lane(result.state.normalizers, 1))
    chex.assert_trees_all_equal(purerl.load(folder)[1].params, lane(result.state.params, 0))
    with pytest.raises(ValueError, match=r"seed is 0.*\[7, 2\]"):
        purerl.load(folder, 0)


def test_the_policy_item_loads_alone(quiet, tmp_path):
    alone = shutil.copytree(quiet[0] / "checkpoints/640/policy", tmp_path / "alone")
    assert purerl.load(alone)[1].iteration == 10


def test_best_has_each_seed_at_its_own_best_log_point(tmp_path):
    seen = []
    result = run(tmp_path, callback=lambda run_state, _: seen.append(run_state.state.params))
    for index, point in enumerate(result.metrics["eval_return"].argmax(1)):
        state = purerl.load(tmp_path / "best", SEEDS[index])[1]
        assert state.iteration == 3 * (point + 1)
        chex.assert_trees_all_equal(state.params, lane(seen[point], index))


@pytest.mark.parametrize(
    ("act", "raised"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), SystemExit),
        (lambda: 1 / 0, ZeroDivisionError),
    ],
)
def test_an_interruption_saves_first(quiet, tmp_path, act, raised):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(raised):
        run(tmp_path, callback=at(384, act))
    assert names(tmp_path / "checkpoints") == {"320", "384"}
    assert signal.getsignal(signal.SIGINT) is handler
    run(tmp_path, resume=True)
    assert outcome(tmp_path) == outcome(quiet[0])


def test_vmapped_seeds_stop_and_resume_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "place", placement.Vmapped)
    assert run(tmp_path, callback=lambda *_: True).metrics["timesteps"].tolist() == [[192]] * 2
    chex.assert_trees_all_equal(run(tmp_path, resume=True), purerl.train_seeds(CFG, SEEDS))


def test_a_finished_run_is_returned_without_compiling(quiet, copy, capsys):
    chex.assert_trees_all_equal(run(copy, resume=True), quiet[1])
    assert "compiling" not in capsys.readouterr().err


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(quiet, copy):
    victim = max((copy / "checkpoints/768/policy/arrays").rglob("d/*"), key=os.path.getsize)
    victim.write_bytes(victim.read_bytes()[:-1])
    with pytest.warns(UserWarning, match=f"{victim} is damaged.*640"):
        assert purerl.load(copy)[1].iteration == 10
    with pytest.warns(UserWarning, match=str(victim)):
        run(copy, resume=True)
    assert names(copy / "checkpoints") == {"640", "768", "768.damaged"}
    assert outcome(copy) == outcome(quiet[0])

    # TensorBoard drops what the first attempt logged after the checkpoint.
    events = EventAccumulator(str(copy / "tensorboard/seed_2")).Reload().Scalars("loss")
    assert [event.step for event in events] == [192, 384, 576, 768]
    assert [event.value for event in events] == quiet[1].metrics["loss"][1].tolist()


def test_with_every_checkpoint_damaged_nothing_is_overwritten(copy):
    for header in copy.glob("checkpoints/*/resume/item.json"):
        header.write_text("")
    with pytest.raises(ValueError, match="no earlier checkpoint"):
        run(copy, resume=True)
    assert read_metrics(copy).steps[-1] == 768


def test_emptied_checkpoints_do_not_cost_the_best(copy):
    shutil.rmtree(copy / "checkpoints")
    for call in (lambda: run(copy, resume=True), lambda: purerl.load(copy)):
        with pytest.raises(FileNotFoundError, match=r"has been emptied.*best"):
            call()
    assert purerl.load(copy / "best")[0] == CFG


def test_an_unfinished_cache_entry_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (cache := tmp_path / "purerl/xla").mkdir(parents=True)
    for name in ("a-cache", "a-atime", "b-cache"):
        (cache / name).touch()
    with compilation_cache():
        assert names(cache) == {"a-cache", "a-atime"}
    assert jax.config.jax_compilation_cache_dir is None


def test_a_full_disk_ends_the_run_and_loses_no_checkpoint(quiet, tmp_path, monkeypatch):
    write_item = checkpoints.write_item

    def write_until_full(path, *content):
        write_item(path, *content)
        if path.name == "resume" and "640" in path.parent.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_item", write_until_full)
        with pytest.raises(OSError, match=f"{tmp_path / 'checkpoints/640'}: No space left"):
            run(tmp_path)
    assert names(tmp_path / "checkpoints") == {"320"}
    run(tmp_path, resume=True)
    assert outcome(tmp_path) == outcome(quiet[0])


def test_a_folder_in_use_is_refused(tmp_path):
    with pytest.raises(BlockingIOError, match=f"{tmp_path} is in use"):
        run(tmp_path, callback=lambda *_: run(tmp_path, resume=True))


def test_wrong_requests_are_refused_before_compiling(quiet, copy, compilations):
    for folder, options, error, message in [
        (copy, {}, FileExistsError, "resume=True"),
        (copy / "best", {"resume": True}, FileExistsError, "is not a run"),
        (copy / "run.json/below", {}, OSError, "Could not write .*below: Not a directory"),
        (copy / "new", {"seeds": [1, 1]}, ValueError, "1 more than once"),
        (copy / "new", {"checkpoint_every": 0}, ValueError, "checkpoint_every is 0"),
        (copy / "new", {"state": quiet[1]}, TypeError, "result.state"),
        (copy / "new", {"state": quiet[1].state, "seeds": 3}, ValueError, "for 3 seeds"),
    ]:
        with pytest.raises(error, match=message):
            run(folder, **options)
    differences = "total_timesteps was 768 and is now 512; gamma was 0.99 and is now 0.5; seeds"
    with pytest.raises(ValueError, match=differences):
        run(copy, CFG.replace(gamma=0.5, total_timesteps=512), 2, resume=True)
    assert not compilations
    assert outcome(copy) == outcome(quiet[0])


def test_raising_total_timesteps_extends_the_run(quiet, copy):
    longer = CFG.replace(total_timesteps=1_500)
    result = run(copy, longer, resume=True)
    assert read_metrics(copy).steps.tolist() == [192, 384, 576, 768, 1152, 1536]
    chex.assert_trees_all_equal(result.metrics["loss"][:, :4], quiet[1].metrics["loss"])
    assert purerl.load(copy)[0] == purerl.load_config(copy / "config.yaml") == longer


def test_a_warm_start_keeps_the_parameters_and_spares_the_state_given(quiet, tmp_path):
    frozen, trained = CFG.replace(learning_rate=0.0), quiet[1].state
    each = run(tmp_path / "each", frozen, state=trained, callback=lambda *_: True).state
    chex.assert_trees_all_equal(each.params, trained.params)
    loaded = purerl.load(quiet[0], 2)[1]
    shared = run(tmp_path / "shared", frozen, state=loaded, callback=lambda *_: True).state
    chex.assert_trees_all_equal(lane(shared.params, 0), loaded.params)
    assert shared.iteration.tolist() == [3, 3]


def test_a_config_with_python_objects_resumes_and_loads_with_cfg(tmp_path):
    cfg = CFG.replace(optimizer=lambda rate: optax.sgd(rate), eval_episodes=0)
    run(tmp_path, cfg, callback=lambda *_: True)
    with pytest.raises(ValueError, match=r"Python objects in optimizer.*give them again"):
        run(tmp_path, purerl.load(tmp_path)[0], resume=True)
    with pytest.raises(ValueError, match="optimizer was <function"):
        run(tmp_path, cfg.replace(optimizer=optax.sgd), resume=True)
    with pytest.raises(ValueError, match="for this config it must be"):
        purerl.load(tmp_path, cfg=cfg.replace(hidden_sizes=(9,)))
    run(tmp_path, cfg, resume=True)
    assert purerl.load(tmp_path, cfg=cfg)[1].iteration == 12


@pytest.mark.parametrize(
    ("num_envs", "every", "count"), [(1, 50_000, 60), (32, 50_000, 60), (32, None, 10)]
)
def test_the_interval_between_saves_keeps_its_rate(num_envs, every, count):
    cfg = purerl.PPOConfig(env="gymnax/CartPole-v1", total_timesteps=3e6, num_envs=num_envs)
    saves = [0]
    while saves[-1] < cfg.num_iterations:
        saves.append(next_save(cfg, every, saves[-1]))
    assert len(saves) - 1 == count
    assert np.ptp(np.diff(saves)) <= 1


@pytest.mark.slow
def test_step_counts_stay_exact_past_an_int32(tmp_path):
    cfg = CFG.replace(total_timesteps=2**31 + 64 * 3, num_logs=1)
    driven = driver.Driver([cfg], SEEDS, None, False)
    with driven:
        driven.start()
        paused = driven.placed.finish()
        state = paused.run.state.replace(iteration=np.int32([2**25 - 1] * 2))
        paused = paused._replace(run=paused.run.replace(state=state))
        driven.restore(paused, driven.history())
        snapshot = checkpoints.Snapshot(paused, checkpoints.Best.start(driven), driven.history())
    manifest = folders.write_manifest(tmp_path, cfg, SEEDS, warm_start=False)
    checkpoints.Checkpoints(tmp_path, manifest).save(snapshot)
    run(tmp_path, cfg, resume=True, checkpoint_every=None)
    assert names(tmp_path / "checkpoints") == {str(2**31 - 64), str(2**31 + 192)}
    assert f"\n7,{2**31 + 192}," in (tmp_path / "metrics.csv").read_text()


def test_a_metrics_name_stays_text(quiet, tmp_path):
    history = read_metrics(quiet[0])
    write_metrics(
        tmp_path, SEEDS, history._replace(metrics=history.metrics | {"=1,2": np.ones((2, 4))})
    )
    assert ',"\'=1,2",' in (tmp_path / "metrics.csv").read_text()
    assert "=1,2" in read_metrics(tmp_path).metrics
