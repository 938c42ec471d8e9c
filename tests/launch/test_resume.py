import resource
import signal

import msgpack
import psutil
import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.storage.run_folder import RunFolder
from tests.support.agents import Bandit, Forgetful
from tests.support.corridor import Corridor
from tests.support.processes import AGENTS, CORRIDOR, cli, games_bytes, start, wait_until


class StopAt(core.Watcher):
    def __init__(self, phase, progress):
        self.phase, self.progress = phase, progress

    def on_deal(self, deal):
        self.wants_to_stop = deal.phase == self.phase and deal.progress >= self.progress


def stopped(folder, agent, phase="learn", **settings):
    settings = {"learn_games": 80, "test_games": 80, "parallel": 1} | settings
    with pytest.raises(core.MultiagentError, match="stopped"):
        multiagentrl.run(Corridor, agent, out=folder, watcher=StopAt(phase, 0.3), **settings)
    return RunFolder(folder)


@pytest.mark.parametrize("phase", ["learn", "test"])
@pytest.mark.parametrize("agent", ["q-learning", "sarsa", "linear-q", "policy-gradient", Bandit])
def test_a_resumed_run_writes_the_same_games_as_an_unbroken_one(run, tmp_path, agent, phase):
    folder = stopped(tmp_path / "broken", agent, phase)
    with folder.games.open("a") as file:
        file.write("learn,999,half a row written after the checkpo")
    resumed = multiagentrl.resume(folder.path, Corridor, [Bandit])
    whole = run(Corridor, agent, learn_games=80, test_games=80, parallel=1)
    assert games_bytes(resumed.folder) == games_bytes(whole.folder)
    assert resumed.summary[phase]["teams"] == whole.summary[phase]["teams"]
    assert not folder.checkpoint.exists()


def test_learning_that_was_never_saved_is_not_silently_begun_again(tmp_path):
    folder = stopped(tmp_path / "run", Forgetful)
    with pytest.raises(core.UsageError, match="Forgetful has no get_policy"):
        multiagentrl.resume(folder.path, Corridor, [Forgetful])


def newer(data):
    return msgpack.packb(msgpack.unpackb(data) | {"format": 99})


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda data: data[:-9], "is damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "is damaged"),
        (lambda data: b"", "is damaged"),
        (newer, "has format 99"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name_and_left_as_it_is(run, tmp_path, harm, words):
    folder = stopped(tmp_path / "run", "sarsa")
    policy = folder.policy_files()["walker"]
    for file in (folder.checkpoint, policy):
        file.write_bytes(harm(file.read_bytes()))
    before = {file: file.read_bytes() for file in folder.path.rglob("*.*")}
    with pytest.raises(core.UsageError, match=f"checkpoint.msgpack {words}"):
        multiagentrl.resume(folder.path, Corridor)
    with pytest.raises(core.UsageError, match=f"walker.msgpack {words}"):
        run(Corridor, policies=folder.path)
    assert {file: file.read_bytes() for file in before} == before


def test_changed_settings_a_shortened_table_and_a_finished_run_are_refused(run, tmp_path):
    folder = stopped(tmp_path / "run", "sarsa")
    settings = folder.settings.read_text()
    folder.settings.write_text(settings.replace("length = 5", "length = 6"))
    with pytest.raises(core.UsageError, match="its option length is 5, not 6"):
        multiagentrl.resume(folder.path, Corridor)
    folder.settings.write_text(settings)
    folder.games.write_text("phase\n")
    with pytest.raises(core.UsageError, match=r"games\.csv is damaged"):
        multiagentrl.resume(folder.path, Corridor)
    with pytest.raises(core.UsageError, match="has finished"):
        multiagentrl.resume(run(Corridor).folder)


LONG_RUN = ("run", CORRIDOR, "--agent", "q-learning", "--learn-games", 600, "--parallel", 2)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    cli(*LONG_RUN, "--in-process", "--out", folder := tmp_path_factory.mktemp("unbroken"))
    return games_bytes(folder)


@pytest.mark.parametrize(
    ("fate", "more"), [(signal.SIGINT, ()), (signal.SIGTERM, ("--in-process",)), (signal.SIGKILL, ())]
)
def test_a_signal_leaves_no_process_behind_and_resume_ends_the_same(tmp_path, unbroken, fate, more):
    folder = RunFolder(tmp_path / "run")
    process = start(*LONG_RUN, "--out", folder.path, *more, slowly=True)
    wait_until(folder.games.exists)
    children = psutil.Process(process.pid).children()
    process.send_signal(fate)
    errors = process.communicate()[1]
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    if fate != signal.SIGKILL:
        assert (process.returncode, "Traceback" in errors) == (1, False)
        assert f"multiagentrl resume {folder.path}" in errors
        assert folder.read_status().state == "stopped"
    assert folder.policy_files()
    cli("resume", folder.path, "--exact")
    assert games_bytes(folder.path) == unbroken


def test_a_full_disk_names_the_file_and_the_run_can_go_on(tmp_path, unbroken):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    process = start(*LONG_RUN, "--out", tmp_path / "run", preexec_fn=limit_files)
    assert "games.csv: File too large" in process.communicate()[1]
    assert process.returncode == 1
    cli("resume", tmp_path / "run", "--in-process")
    assert games_bytes(tmp_path / "run") == unbroken


def test_ctrl_c_ends_a_run_whose_agent_is_stuck(tmp_path):
    agent = f"Slow:seconds=500,flag={tmp_path / 'flag'}"
    process = start("run", CORRIDOR, "--agents-from", AGENTS, "--agent", agent, "--out", tmp_path / "run")
    wait_until((tmp_path / "flag").exists)
    [child] = psutil.Process(process.pid).children()
    while process.poll() is None:  # an impatient user
        process.send_signal(signal.SIGINT)
        psutil.wait_procs([child], timeout=0.3)
    assert "Traceback" not in process.communicate()[1]
    wait_until(lambda: not child.is_running() or child.status() == "zombie")


def test_a_run_whose_controller_dies_says_so_at_once(tmp_path):
    process = start(*LONG_RUN, "--out", tmp_path / "run", slowly=True)
    wait_until((tmp_path / "run/games.csv").exists)
    [launcher] = psutil.Process(process.pid).children()
    [controller] = (
        own for own in launcher.children() if any(c.status == "LISTEN" for c in own.net_connections())
    )
    controller.kill()
    assert "the controller's process was ended by SIGKILL" in process.communicate()[1]


def test_sigterm_makes_a_controller_save_and_its_adapter_says_how_to_go_on(controller):
    adapter = start(
        "adapter", *LONG_RUN[1:], "--connect", controller.endpoint, "--name", "named", slowly=True
    )
    wait_until((controller.out / "named/games.csv").exists)
    controller.process.terminate()
    assert controller.process.wait(60) == 0
    assert "--name named" in adapter.communicate()[1]
    assert RunFolder(controller.out / "named").has_progress(exact=False)


def test_a_script_can_repeat_and_resume_a_run_that_had_workers(tmp_path):
    first = multiagentrl.run(CORRIDOR, "q-learning", out=tmp_path / "first", learn_games=4, test_games=2)
    recorded = RunFolder(first.folder).settings
    recorded.write_text(recorded.read_text().replace("workers = 1", "workers = 2"))
    assert multiagentrl.run(recorded, out=tmp_path / "again").summary["learn"]["games"] == 4
    assert multiagentrl.resume(first.folder, learn_games=8).summary["learn"]["games"] == 8
