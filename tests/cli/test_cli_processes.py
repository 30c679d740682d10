"""The command line as a process of its own: what it loads, how it stops, and two at once."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from saved_examples import table

import bayesreg as br

FORMULA = "y ~ x + site"
posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX signals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("rows.csv", index=False)
    br.Model(FORMULA).fit("rows.csv").save("a.fit")


def process(*words, prepare="", **options):
    """Run a command, after the Python statements in `prepare`."""
    script = "\n".join(
        [
            "import os, signal, sys",
            "signal.signal(signal.SIGINT, signal.default_int_handler)",  # Jobs may ignore it.
            prepare,
            "from bayesreg.cli import main",
            "main()",
        ]
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script, *words], **pipes, **options)


def test_the_exact_commands_load_nothing_heavy_and_suit_any_locale():
    prepare = """if True:
        from bayesreg.cli import main
        assert "numpy" not in sys.modules
        for sys.argv[1:] in (sys.argv[1:], ["predict", "b.fit", "rows.csv"]):
            try:
                main()
            except SystemExit as stop:
                assert stop.code == 0
        heavy = "pymc arviz arviz_stats xarray h5py matplotlib rich sklearn dask pydantic".split()
        sys.exit(", ".join(sys.modules.keys() & heavy) or 0)"""
    words = "fit", FORMULA, "rows.csv", "--save", "b.fit"
    running = process(*words, prepare=prepare, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    out, err = running.communicate()
    assert running.returncode == 0, err
    assert b"site[T.\\xe7/d]" in out


@posix_only
def test_a_closed_pipe_stops_it_quietly():
    table(20_000).to_csv("rows.csv")
    words = sys.executable, "-m", "bayesreg", "predict", "a.fit", "rows.csv"
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        assert running.stdout.readline().startswith(b"mean,sd,")
        running.stdout.close()
        assert (running.stderr.read(), running.wait()) == (b"", 141)


@posix_only
def test_ctrl_c_during_start_up_prints_nothing():
    prepare = """def interrupt(event, arguments):
        if event == "import" and arguments[0] == "numpy":
            signal.raise_signal(signal.SIGINT)
    \nsys.addaudithook(interrupt)"""
    running = process("fit", FORMULA, "rows.csv", prepare=prepare)
    assert (*running.communicate(), running.returncode) == (b"", b"", 130)


@posix_only
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_during_writing_leaves_no_file(name, code):
    prepare = "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"  # The tests may run under nohup.
    prepare += f"os.fsync = lambda _: signal.raise_signal(signal.{name})"
    running = process("predict", "a.fit", "rows.csv", "--out", "out.csv", prepare=prepare)
    assert (*running.communicate(), running.returncode) == (b"", b"", code)
    assert sorted(os.listdir()) == ["a.fit", "rows.csv"]  # noqa: PTH208


@posix_only
def test_under_nohup_a_hangup_is_ignored():
    prepare = "signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
    prepare += "os.fsync = lambda _: signal.raise_signal(signal.SIGHUP)"
    running = process("predict", "a.fit", "rows.csv", "--out", "out.csv", prepare=prepare)
    running.communicate()
    assert (running.returncode, Path("out.csv").exists()) == (0, True)


def test_standard_input_is_never_overwritten():
    before = Path("rows.csv").read_bytes()
    with Path("rows.csv").open() as rows:
        running = process("predict", "a.fit", "-", "--out", "rows.csv", stdin=rows)
        assert b"is one of the inputs" in running.communicate()[1]
    assert (running.returncode, Path("rows.csv").read_bytes()) == (2, before)


def test_two_updates_at_once_both_get_in():
    """The first is held just before it saves, until the second has come to the fit or its lock."""
    table(70)[40:50].to_csv("first.csv")
    table(70)[50:].to_csv("second.csv")
    pause = "os.fsync = lambda _: (print(flush=True), sys.stdin.read())"
    announce = """def announce(event, arguments):
        if event == "open" and "a.fit" in str(arguments[0]):
            print(flush=True)
    \nsys.addaudithook(announce)"""
    words = "update", "a.fit", "--save", "a.fit"
    first = process(*words, "first.csv", prepare=pause, stdin=subprocess.PIPE)
    first.stdout.readline()
    second = process(*words, "second.csv", prepare=announce)
    second.stdout.readline(), second.stdout.readline()
    for running in (first, second):
        assert b"Saved" in running.communicate()[1]
    assert br.load("a.fit").rows_used == 70
    assert not list(Path().glob(".*"))
