"""Ranking, bisecting and gating commits of scratch repositories."""

import random
import signal
import subprocess

import pytest
from track_scores import real_noise
from track_support import Repository


@pytest.fixture
def repository(track):
    return Repository(track.folder)


def noisy_command(track, seed, deviation=0.03):
    """A command that prints the commit's `level` times the next of a seeded list of noise factors."""
    rng = random.Random(seed)
    factors, calls = track.folder / "factors", track.folder / "calls"
    factors.write_text("".join(f"{rng.gauss(1, deviation)}\n" for _ in range(1000)))
    calls.write_text("")
    script = 'NR == call { print "took", level * $1, "ms"; exit }'
    return f"echo >> '{calls}'; awk -v call=$(wc -l < '{calls}') -v level=$(cat level) '{script}' '{factors}'"


def test_suspects_are_ranked_by_their_files(track, repository):
    good = repository.commit("Start", {"a": 0})
    culprit = repository.commit("Tidy the tail loop", {"kernels/sfpu/LogSigmoid.cpp": 1})
    docs = repository.commit("Describe log_sigmoid", {"docs/log_sigmoid.md": 1})
    near = repository.commit("Fix a constant", {"kernels/sfpu/log.cpp": 1})
    bad = repository.commit("Rename a flag", {"runtime/flags.cpp": 1})
    track.add(
        [(0, good, "log_sigmoid", 100), (1, bad, "log_sigmoid", 150), (2, "--output=x", "log_sigmoid", 150)]
    )
    [change] = track.json("changes", "--repo", ".")
    assert (change["last_good"], change["commit"]) == (good, bad)
    ranked = [suspect["commit"] for suspect in change["suspects"]]
    assert ranked[:2] == [culprit, near]
    assert sorted(ranked[2:]) == sorted([docs, bad])
    assert change["suspects"][0]["files"] == ["kernels/sfpu/LogSigmoid.cpp"]


def test_bisect_finds_a_planted_slowdown(track, repository):
    broken = {5, 16, 31, 32, 33, 39, 47, 48}
    commits = [
        repository.commit(
            f"Change {n}", {"level": 110 if n >= 41 else 100, "builds": int(n not in broken), "n": n}
        )
        for n in range(64)
    ]
    (track.folder / "level").write_text("work in progress")
    for seed in range(3):
        measuring = ["--build", "grep -q 1 builds", "--command", noisy_command(track, seed)]
        found = track.json("bisect", "--good", commits[0], *measuring)
        assert found["commit"] == commits[41]
        assert found["percent"] == pytest.approx(10, abs=4)
        assert found["skipped"]
        assert set(found["skipped"]) <= {commits[n] for n in broken}
    assert (track.folder / "level").read_text() == "work in progress"
    assert len(repository.git("worktree", "list").splitlines()) == 1


def test_bisect_takes_its_range_from_the_history_and_enters_a_merge(track, repository):
    good = repository.commit("Start", {"level": 100})
    repository.git("checkout", "--quiet", "-b", "feature")
    branch = [repository.commit(f"Step {n}", {"level": 130 if n >= 2 else 100, "n": n}) for n in range(4)]
    repository.git("checkout", "--quiet", "main")
    repository.commit("Meanwhile", {"other": 1})
    repository.git("merge", "--quiet", "--no-edit", "feature")
    track.add([(0, good, "b", 100), (1, repository.commit("Later", {"other": 2}), "b", 130)])
    command = 'echo benchmark,value; echo a,1; echo "b,$(cat level)"'
    assert track.json("bisect", "--benchmark", "b", "--command", command)["commit"] == branch[2]


def test_bisect_times_a_silent_command_and_says_when_it_cannot_tell(track, repository):
    commits = [
        repository.commit("Change", {"level": level, "n": n}) for n, level in enumerate([0, 0, "x", 0.1])
    ]
    found = track.json("bisect", "--good", commits[0], "--command", "sleep $(cat level)", status=1)
    assert found["verdict"] == "untestable"
    assert [candidate["commit"] for candidate in found["candidates"]] == commits[2:]
    flat = track.json("bisect", "--good", commits[0], "--command", "echo 5", "--max-runs", 30, status=1)
    assert (flat["verdict"], flat["commit"]) == ("no-change", None)
    hung = track("bisect", "--good", commits[0], "--command", "sleep 60", "--timeout", 0.1, status=1)
    assert "ran out of time" in hung.stderr


def test_an_interrupted_bisect_removes_its_worktree(track, repository):
    good = repository.commit("Start", {"level": 1})
    repository.commit("End", {"level": 2})
    command = track.command("bisect", "--good", good, "--command", "sleep 0.1; echo 1")
    with subprocess.Popen(command, cwd=track.folder, stderr=subprocess.PIPE, text=True) as bisect:
        bisect.stderr.readline()
        bisect.send_signal(signal.SIGINT)
        assert "interrupted" in bisect.stderr.read()
    assert len(repository.git("worktree", "list").splitlines()) == 1


@pytest.fixture
def pull_request(repository):
    """Thirty commits to the merge base, and one after it on each of the trunk and the pull request."""
    trunk = [repository.commit("Change", {"level": 100, "n": n}) for n in range(30)]
    later = repository.commit("Speed up", {"level": 50})
    repository.git("checkout", "--quiet", "-b", "feature", trunk[-1])
    repository.commit("Propose", {"other": 1})
    return trunk, later


def check(track, values, *arguments):
    rows = "".join(f"2026-06-01,{name},{value}\n" for name, value in values.items())
    (track.folder / "head.csv").write_text(f"date,benchmark,value\n{rows}")
    command = track.command("check", "head.csv", *arguments)
    done = subprocess.run(command, cwd=track.folder, capture_output=True, text=True)
    assert done.stdout.startswith("# Performance check " + ["passed", "failed"][done.returncode]), done.stderr
    return done


def test_check_compares_with_the_merge_base_under_real_noise(track, shared, pull_request):
    trunk, later = pull_request
    rng, pools = random.Random(1), real_noise(shared)[:100]

    def measure(level=100):
        return {f"b{number}": level * rng.choice(pool) for number, pool in enumerate(pools)}

    track.add((day, commit[:9], *result) for day, commit in enumerate(trunk) for result in measure().items())
    track.add((30, later, *result) for result in measure(50).items())
    assert sum(check(track, measure()).returncode for _ in range(100)) <= 1

    failed = check(track, measure() | {"b7": 125, "b8": "crashed"}, "--summary", "summary.md")
    assert failed.returncode == 1
    assert "1 regression, 1 failing" in failed.stdout
    assert (track.folder / "summary.md").read_text() == failed.stdout
    assert len(track.json("runs")) == 31


def test_check_of_stored_results_needs_a_baseline_from_the_same_machine(track, repository, pull_request):
    trunk, _ = pull_request
    track.add([(0, trunk[-3], "b", 100)])
    assert "no results" in track("check", status=1).stderr
    (track.folder / "head.csv").write_text("date,benchmark,value\n2026-02-01,b,130\n")
    head = ["--commit", repository.git("rev-parse", "HEAD"), "--branch", "feature"]
    track("import", "head.csv", *head)
    assert "the baseline is 2 commits older" in track("check", status=1).stdout
    track("check", "--threshold", 50)
    assert "measured on other" in track("check", "head.csv", "--machine", "other", status=1).stderr


@pytest.mark.parametrize("repeats", [10, pytest.param(100, marks=pytest.mark.long)])
def test_check_by_measuring(track, repository, pull_request, repeats):
    commands = (track.command("check", "--command", noisy_command(track, seed)) for seed in range(repeats))
    statuses = [
        subprocess.run(command, cwd=track.folder, capture_output=True).returncode for command in commands
    ]
    assert sum(statuses) <= repeats // 100
    repository.commit("Slow down", {"level": 110})
    [row] = track.json("check", "--command", noisy_command(track, 0), status=1)["benchmarks"]
    assert (row["status"], row["unit"]) == ("regression", "ns")
    assert len(repository.git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("fast_runs", [1, 2])
def test_check_holds_a_head_to_what_the_trunk_has_just_gained(track, pull_request, fast_runs):
    trunk, _ = pull_request
    track.add((day, commit, "b", 50 if day >= 30 - fast_runs else 100) for day, commit in enumerate(trunk))
    assert [check(track, {"b": value}).returncode for value in [50, 70, 100]] == [0, 1, 1]


def test_check_fails_on_absent_benchmarks_of_its_own_suite(track, pull_request):
    trunk, _ = pull_request
    track.add([*((0, trunk[-1], name, 100) for name in "abc"), (1, trunk[-1], "other suite", 100)])
    assert check(track, dict.fromkeys("abc", 100)).returncode == 0
    failed = check(track, {"a": 100})
    assert failed.returncode == 1 and "absent here: 2 benchmarks" in failed.stdout
    assert check(track, {"a": 100}, "--allow-missing").returncode == 0


def measure_checkout(track, repository, commit):
    repository.git("checkout", "--quiet", "--detach", commit)
    (track.folder / "now.csv").write_text(f"benchmark,value\nb,{(track.folder / 'level').read_text()}")
    track("import", "now.csv")
    return track.runs()[-1]["branch"]


def test_a_detached_head_is_the_trunk_only_if_the_trunk_has_it(track, repository, pull_request, monkeypatch):
    trunk, _ = pull_request
    assert measure_checkout(track, repository, "feature") == "feature"
    assert measure_checkout(track, repository, trunk[3]) == "main"
    assert measure_checkout(track, repository, repository.commit("Try", {"level": 1})) == "detached"
    monkeypatch.setenv("GITHUB_HEAD_REF", "main")
    assert measure_checkout(track, repository, repository.commit("Merge a fork", {"level": 2})) == "pull/main"
    assert measure_checkout(track, repository, trunk[4]) == "main"


def test_old_commits_measured_today_take_their_own_place(track, repository):
    commits = [repository.commit("Change", {"level": 150 if n >= 7 else 100, "n": n}) for n in range(16)]
    for n in [0, 4, 10, 13, 15, 1, 2, 6, 7, 3, 5]:
        measure_checkout(track, repository, commits[n])
    [change] = track.json("changes")
    assert (change["last_good"], change["commit"], change["percent"]) == (commits[6], commits[7], 50)


def test_check_by_measuring_guesses_nothing_about_a_printed_table(track, repository, pull_request):
    repository.commit("Halve", {"level": 50})
    command = ["check", "--command", 'echo op,tiling,score; echo "a,x,$(cat level)"; echo a,y,7']
    assert "--key" in track(*command, status=1).stderr
    rows = track.json(*command, "--key", "tiling", "--better", "higher", status=1)["benchmarks"]
    assert [(row["benchmark"], row["status"]) for row in rows] == [
        ("a/tiling=x", "regression"),
        ("a/tiling=y", "unchanged"),
    ]
