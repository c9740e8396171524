"""Where the results of tuning are kept, and who finds them. The fake driver's clock decides."""

import json
import shutil
import signal
import sys

import pytest
from redis_server import read_until
from sandbox import ROOT, warnings_in

SOURCE = """
template <int Threads>
__global__ void fill(float* out, int rows, int width) {
  static_assert(Threads != 96, "96 threads will not do");
  out[rows * width] = Threads;
}
"""
OPENING = """
import json, sys, opforge
module = opforge.load("fill.cu")
def tune(space={"Threads": [64, 32, 96, 128]}, **options):
    usual = {"grid": lambda Threads: 1024 // Threads, "block": lambda Threads: Threads}
    return opforge.autotune(module.fill, space, **usual | options)
"""
USUAL = """
tuned = tune(key="width", bucketed="rows")
for rows, width, device in json.loads(sys.argv[1]):
    tuned(None, rows, width=width, device=device)
    print(tuned.choose(None, rows, width, device=device)["Threads"])
"""


@pytest.fixture(autouse=True)
def two_models(box):
    """On the first, the fewest blocks win. On the second, the fewest threads."""
    box.fake_gpus("90 80")
    box.file(SOURCE, "fill.cu")


def run(box, script, *arguments, **env):
    return box.execute(sys.executable, "-c", OPENING + script, *arguments, **env)


def choices(box, calls=((100, 8, 0),), **env):
    """Each call is (rows, width, device). Also returns how many launches were trials."""
    before = len(box.driver_log("launch"))
    result = run(box, USUAL, json.dumps(calls), **env)
    assert warnings_in(result) == []
    trials = len(box.driver_log("launch")) - before - len(calls)
    return [int(line) for line in result.stdout.split()], trials


def stored(box, *name, **env):
    return box.json("tuned", *name, **env)["tunings"]


def test_each_model_of_gpu_gets_its_own_winner_and_a_later_process_tries_nothing(box):
    calls = [(100, 8, 0), (100, 8, 1)]
    chosen, trials = choices(box, calls)
    assert chosen == [128, 32]
    assert trials > 0
    assert choices(box, calls) == ([128, 32], 0)
    assert [each["gpu"] for each in stored(box)] == ["Fake 80", "Fake 90"]


def test_a_key_is_tuned_for_each_value_and_a_bucket_for_each_power_of_two(box):
    choices(box, [(65, 8, 0), (128, 8, 0), (129, 8, 0), (100, 9, 0)])
    assert [each["key"] for each in stored(box)] == [
        {"width": 8, "rows": 128},
        {"width": 8, "rows": 256},
        {"width": 9, "rows": 128},
    ]


def test_another_source_space_or_constraint_is_tuned_anew(box):
    run(box, "tune()(None, 1, 1)\ntune({'Threads': [64, 32]})(None, 1, 1)")
    script = "print(tune(where=lambda Threads: Threads < 128).choose(None, 1, 1))"
    assert run(box, script).stdout == "{'Threads': 64}\n"
    box.file(SOURCE.replace("= Threads", "= -Threads"), "fill.cu")
    run(box, "tune()(None, 1, 1)")
    run(box, "tune(shared_bytes=16)(None, 1, 1)")
    assert len(stored(box)) == 5


def test_a_tuned_kernel_does_not_keep_its_owner_alive(box):
    script = """
import gc, weakref
class Owner:
    def __init__(self):
        self.tuned = tune({"Threads": [32]}, grid=lambda rows: rows if self else 0)
        self.tuned(None, 1, 1)
owner = weakref.ref(Owner())
gc.collect()
print(owner())"""
    assert run(box, script).stdout == "None\n"


def test_the_list_has_each_candidates_time_or_reason(box):
    space = "{'Threads': [64, 96, 128], 'shared_bytes': [0, 1 << 20]}"
    run(box, f"tune({space}, key=['width'])(None, 1, 8)")
    (tuning,) = stored(box, "fill.cu")
    found = {tuple(each["choice"].values()): each for each in tuning["candidates"]}
    assert list(found)[:2] == [("128", "0"), ("64", "0")]
    assert found["128", "0"]["microseconds"] == pytest.approx(8)
    assert (found["128", "0"]["registers"] > 0, found["128", "0"]["spill_bytes"]) == (True, 0)
    assert found["96", "0"]["reason"].startswith("fill.cu(4): error: static assertion failed")
    assert "1048576 bytes of dynamic shared memory" in found["64", "1048576"]["reason"]
    lines = box.run("tuned").stdout.splitlines()
    assert lines[0] == "fill fill<{Threads}> on Fake 90, for width=8"
    assert lines[3].split()[:4] == ["Threads=128", "shared_bytes=0", "8.00", "us"]
    assert lines[3].endswith("chosen")
    assert stored(box, "other") == []
    assert "{Threads}" not in box.run("cache", "list").stdout


def test_only_close_candidates_get_many_samples(box):
    run(box, "tune({'Threads': [32], 'grid': [1000, 100, 101]}, grid=None)(None, 1, 1)")
    samples = {each["choice"]["grid"]: each["samples"] for each in stored(box)[0]["candidates"]}
    assert samples["1000"] <= 3 < 30 < samples["100"] == samples["101"]


def test_a_budget_ends_a_large_search(box):
    script = "tune({'Threads': range(100, 1025)}, budget=0.3)(None, 1, 1)"
    run(box, script)
    (tuning,) = stored(box)
    assert tuning["untried"] + len(tuning["candidates"]) == 925
    assert tuning["untried"] > 500


def test_a_define_is_an_axis_too(box):
    box.file(SOURCE.replace("Threads != 96", "WIDE").replace("96 threads", "narrow"), "fill.cu")
    script = "print(tune({'Threads': [32]}, defines={'WIDE': [False, True]}).choose(None, 1, 1))"
    result = run(box, script)
    assert result.stdout == "{'Threads': 32, 'WIDE': True}\n"
    assert "with Threads=32 WIDE=0, does not work" in warnings_in(result)[0]
    assert "narrow will not do" in stored(box)[0]["candidates"][1]["reason"]


def test_without_jit_the_stored_choice_or_the_default_runs(box):
    choices(box)
    assert choices(box, [(100, 8, 0), (100, 9, 0)], OPFORGE_JIT=0) == ([128, 64], 0)
    assert len(stored(box)) == 1


def test_a_bundle_from_a_record_ships_the_choice_and_the_default(box):
    choices(box, OPFORGE_RECORD="record")
    built = box.json("build", "--from", "record", "--arch", "9.0", "--output", "bundle")
    assert built["compiled"] + built["cached"] == 2
    box.env |= {"OPFORGE_CACHE_DIR": "empty", "OPFORGE_PREBUILT": "bundle", "OPFORGE_JIT": 0}
    assert choices(box, [(100, 8, 0), (100, 9, 0)], OPFORGE_NVRTC="none") == ([128, 64], 0)
    assert [each["folder"] for each in stored(box)] == [str(box.folder / "bundle")]


def test_a_prebuild_from_a_record_puts_the_choice_into_the_cache(box):
    choices(box, OPFORGE_RECORD="record")
    box.env["OPFORGE_CACHE_DIR"] = "other"
    box.run("build", "--from", "record", "--arch", "9.0")
    assert choices(box) == ([128], 0)


def test_a_stored_bundle_of_format_1_is_still_found(box):
    shutil.copytree(ROOT / "tests/data/format-1/tuned-bundle", box.folder / "stored")
    box.env |= {"OPFORGE_PREBUILT": "stored", "OPFORGE_JIT": 0, "OPFORGE_NVRTC": "none"}
    assert run(box, USUAL, "[[100, 8, 0]]").stdout == "128\n"
    assert [len(each["candidates"]) for each in stored(box)] == [4]


def test_of_the_ranks_of_a_cluster_one_tunes(box, cluster):
    command = (sys.executable, "-c", OPENING + USUAL, "[[100, 8, 0]]")
    ranks = [box.start(*command, **cluster.node(OPFORGE_LOG="debug")) for _ in range(4)]
    results = [box.finish(rank) for rank in ranks]
    assert [result.stdout for result in results] == ["128\n"] * 4
    assert sum("debug: tuned fill" in result.stderr for result in results) == 1


def test_a_node_that_tuned_alone_gives_way_to_the_cluster(box, cluster):
    alone = cluster.node()
    script = "print(tune(grid=lambda Threads: Threads).choose(None, 1, 1)['Threads'])"
    assert run(box, script, **alone, OPFORGE_REMOTE=None).stdout == "32\n"
    run(box, "tune()(None, 1, 1)", **cluster.node())
    assert run(box, script, **alone).stdout == "128\n"
    assert run(box, script, **alone, OPFORGE_REMOTE=None).stdout == "128\n"


@pytest.mark.parametrize("nvrtc", [{}, {"OPFORGE_NVRTC": "none"}])
def test_workers_compile_candidates(box, cluster, nvrtc):
    worker = cluster.start_worker(slots=4)
    assert choices(box, **cluster.node(MAX_JOBS=1, **nvrtc))[0] == [128]
    assert " compiled fill fill<" in worker.log()


def test_long_tuning_shows_progress_and_ctrl_c_ends_it(box):
    script = "tune({'Threads': range(100, 1025)})(None, 1, 1)"
    python = box.start(sys.executable, "-c", OPENING + script, MAX_JOBS=1)
    read_until(python, "of 925 candidates")
    python.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in box.finish(python, -signal.SIGINT).stderr
    assert stored(box) == []


BAD_CALLS = {
    "tune({'Threads': []})": "the axis 'Threads' has no values",
    "tune({'Threads': 32})": "space takes a list for each name",
    "tune({'Threads': [32, 32]})": "'32' is twice in the axis 'Threads'",
    "tune({'Threads': [32], 'Tile': [1, 2]})": "the axis 'Tile' changes nothing",
    "tune({'Threads': [32], 'rows': [1, 2]})": "'rows' is a parameter",
    "tune({'Threads': range(1 << 40)})": "over 65536 combinations",
    "tune({'Threads': [96]})": "96 threads will not do",
    "tune({'Threads': [96, 0]})": "integer division or modulo by zero",
    "tune({'Threads': [32, 64]}, grid=0)": "none of the 2 candidates that were tried works",
    "tune(defines={'TILE': [1]})": "does not use the macro 'TILE'",
    "tune(defines={'out': ['1\\n#error']})": "is not a define",
    "tune(grid=None)": "autotune needs grid",
    "tune(grid=lambda columns: 1)": "grid asks for 'columns', and can have only: Threads, out,",
    "tune(grid=lambda Threads: Threads / 2)": "grid takes integers, and was given 32.0",
    "tune(where=lambda width: True)": "where asks for 'width'",
    "tune(where=lambda: False)": "no candidate meets the constraints",
    "tune(key='columns')": "it has no parameter 'columns'. It takes (float* out, int rows,",
    "tune(budget=-1)": "budget must be a number that is not negative",
    "lambda *a: tune(key='rows')(None, 0.5, 1)": "'rows' is in the key, which takes integers",
    "lambda *a: tune()(*a, Threads=32)": "'Threads' is an axis of fill",
    "lambda *a: tune()(*a, block=32)": "it has no parameter 'block'",
    "lambda *a: tune()(None, 1)": "'width' is missing",
    "lambda *a: tune()(__import__('ctypes').c_void_p(256), 1, 1)": "its extent is not known",
}


def test_a_mistake_is_named_and_stores_nothing(box):
    script = """
for text in sys.argv[1:]:
    try:
        eval(text)(None, 1, 1)
    except Exception as error:
        print(json.dumps(str(error)))
"""
    errors = map(json.loads, run(box, script, *BAD_CALLS).stdout.splitlines())
    for error, expected in zip(errors, BAD_CALLS.values(), strict=True):
        assert expected in error
    assert stored(box) == []
