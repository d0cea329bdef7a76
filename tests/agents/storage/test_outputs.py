"""Writing outputs: atomically, and never over anything else of the user's."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from helpers import FIXTURES, contents, refusal
from PIL import Image

from ripple_agents.cli import evaluate, replay, study, watch
from ripple_agents.storage.archive import read_archive, write_archive
from ripple_env import Game, Replay, Rules
from ripple_env.core import files
from ripple_env.core.files import write_atomically
from ripple_env.game import replay as replay_format

QUICK = ["greedy", "random", "--games", "2", "--rounds", "1"]


def test_links_pipes_and_the_home_folder_are_respected(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    Path("target").touch()
    Path("target").chmod(0o600)
    Path("link").symlink_to("target")
    os.mkfifo("pipe")
    piped = []
    reader = threading.Thread(target=lambda: piped.append(Path("pipe").read_bytes()), daemon=True)
    reader.start()
    assert (
        evaluate.main(
            [*QUICK, "--json=~/link", "--csv", "pipe", "--replays=~/r", "--html", os.devnull]
        )
        == 0
    )
    reader.join()
    assert Path("link").is_symlink() and json.loads(Path("target").read_text())["pairings"]
    assert Path("target").stat().st_mode & 0o777 == 0o600
    assert (
        Path("pipe").is_fifo() and piped[0].count(b"\n") == 3 and Path(os.devnull).is_char_device()
    )
    assert Replay.load("~/r/match0-game0.json").game().is_over and not Path("~").exists()


def test_an_input_is_never_replaced(tmp_path, capsys):
    source = tmp_path / "mine.py"
    source.write_text("class Agent:\n    def act(self, view): return view.legal_actions[0]")
    (tmp_path / "alias").symlink_to(source)
    for path in (source, tmp_path / "alias"):
        assert "an input" in refusal(evaluate.main, capsys, f"{source}:Agent", "--json", path)
    Replay.of(Game()).save(tmp_path / "game.json")
    for flag in ("--gif", "--html"):
        assert "an input" in refusal(
            replay.main, capsys, tmp_path / "game.json", flag, tmp_path / "game.json"
        )
    assert source.read_text().startswith("class")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("flag", ["--json", "--csv"])
def test_a_full_disk_is_named_and_costs_neither_the_table_nor_other_files(flag, tmp_path, capsys):
    assert evaluate.main([*QUICK, flag, "/dev/full", "--html", str(tmp_path / "page")]) == 1
    output, errors = capsys.readouterr()
    assert "win rate" in output and "/dev/full: No space" in errors and (tmp_path / "page").exists()


def test_threads_can_save_to_one_path(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write_atomically(tmp_path / "file", str(n % 10) * 9999), range(80)))
    assert [len(set(path.read_text())) for path in tmp_path.iterdir()] == [1]


def test_a_file_that_a_reader_holds_is_replaced_once_it_is_free(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def as_on_windows(self, target):
        if refusals:
            raise refusals.pop()
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(files, "_REPLACE_PAUSE", 0)
    write_atomically(tmp_path / "file", "new")
    assert (tmp_path / "file").read_text() == "new"


def test_a_replay_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    longest_usual_game = 30_000 * 6 * (3 + 2 * Rules().turn_limit)
    assert longest_usual_game * len("10, ") < replay_format.MAX_BYTES
    monkeypatch.setattr(replay_format, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="larger than the limit"):
        Replay.of(Game()).save(tmp_path / "game.json")
    assert not list(tmp_path.iterdir())


def test_no_output_replaces_weights_or_kept_work(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "run-v1", "run")
    Path("unseen.safetensors").write_bytes(bytes(9))
    for name in ("early.txt", "late.txt"):
        Path(name).write_text("0")
    Path("mine.py").write_text(
        "open('early.txt').read()\nclass Agent:\n"
        "    def act(self, view): return view.legal_actions[int(open('late.txt').read())]"
    )
    before = contents(Path())
    for name in ("early.txt", "late.txt", "unseen.safetensors", "run/run.json", "run/policy.npz"):
        assert "cannot write" in refusal(
            evaluate.main, capsys, "mine.py:Agent", *QUICK, "--json", name
        )
    assert contents(Path()) == before
    for _ in range(2):
        assert evaluate.main([*QUICK, "--json=run/results.json"]) == 0


ONE_ROUND = ["--rounds=1", "--turn-limit=1", "--seed=0"]
WRITERS = {
    "results": (evaluate, [*QUICK, "--json"]),
    "csv": (evaluate, [*QUICK, "--csv"]),
    "report": (evaluate, [*QUICK, "--html"]),
    "page": (watch, ["greedy", "greedy", *ONE_ROUND, "--html"]),
    "gif": (replay, [str(FIXTURES / "replay-v1-default.json"), "--last=1", "--gif"]),
}


def test_an_output_replaces_only_an_empty_file_or_one_of_its_own_kind(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for kind, (command, arguments) in WRITERS.items():
        Path(kind).touch()
        assert command.main([*arguments, kind]) == command.main([*arguments, kind]) == 0
    shutil.copy(FIXTURES / "replay-v1-default.json", "game.json")
    Path("config.json").write_text('{"width": 4}')
    Image.new("P", (1, 1)).save("cat.gif")
    before = contents(Path())
    for kind, (command, arguments) in WRITERS.items():
        for name in before.keys() - {kind}:
            assert "already exists" in refusal(command.main, capsys, *arguments, name)
    assert "already exists" in refusal(replay.main, capsys, "game.json", "--html=config.json")
    assert "different files" in refusal(watch.main, capsys, "greedy", "--html=new", "--save=new")
    assert contents(Path()) == before
    positions = ["greedy", "--suite=positions-v0", "--positions=2", "--json=results", "--csv=csv"]
    for _ in range(2):
        assert evaluate.main([*positions, "--html=report"]) == 0
    assert replay.main(["game.json", "--last=1", "--html=page"]) == 0


def test_a_tournament_or_a_study_from_someone_else_is_only_data(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("opp.py").write_text("open('it ran', 'w')")
    Path("private.txt").write_text("private")
    flags = ["champion", "greedy", "--games=2", "--rounds=1", "--analyse", "--replays=replays"]

    def refused(fixture, change, main, *arguments):
        shutil.rmtree("theirs", ignore_errors=True)
        change(shutil.copytree(FIXTURES / fixture, Path("theirs")))
        before = contents(Path())
        message = refusal(main, capsys, *arguments)
        assert contents(Path()) == before
        return message

    def in_setup(folder, key):
        setup = json.loads((folder / "setup.json").read_text()) | {key: "opp.py:Agent"}
        (folder / "setup.json").write_text(json.dumps(setup))

    def in_record(folder, kind, change):
        meta, arrays = read_archive(path := min(folder.glob("kept/*.npz")), kind)
        change(meta, arrays)
        write_archive(path, kind, meta, arrays)

    def other_game(meta, arrays):
        meta["games"]["/../../x"], arrays["/../../x"] = meta["games"]["game0"], arrays["game0"]

    def link(folder, name):
        (folder / name).unlink()
        (folder / name).symlink_to(Path("private.txt").resolve())

    for change, cause in [
        (partial(in_setup, key="champion"), "not a champion"),
        (partial(in_setup, key="analyst"), "not a champion"),
        (partial(in_record, kind="tournament", change=other_game), "misnamed"),
        (partial(link, name="kept/match0.csv"), "leads out"),
        (partial(link, name="results.json"), "leads out"),
    ]:
        assert cause in refused(
            "champion-v0/tournament", change, evaluate.main, *flags, "--out=theirs"
        )
    for change, cause in [
        (
            partial(
                in_record,
                kind="study",
                change=lambda meta, _: meta["run"].update(policy="../private.txt"),
            ),
            "damaged",
        ),
        (partial(link, name="policies/mine-py-learn-2a89db82-round-seed0.pkl"), "leads out"),
    ]:
        assert cause in refused(
            "own-code-v1/study", change, study.main, "--merge", "theirs", "--out=all"
        )
