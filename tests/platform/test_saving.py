"""Saves that are killed or that overlap, on file systems with and without unnamed files."""

import os
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD")

# Loaded into a process, this mocks a file system that lacks the calls in $LACKS, and raises
# $SIGNAL just before the call named in $BEFORE.
SHIM = r"""#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
static int named(const char* variable, const char* call) {
  return getenv(variable) && strstr(getenv(variable), call);
}
static int refused(const char* call) {
  if (named("BEFORE", call)) unsetenv("BEFORE"), raise(atoi(getenv("SIGNAL")));
  return named("LACKS", call) && (errno = EOPNOTSUPP);
}
#define WRAP(call, parameters, arguments) int call parameters { \
  return refused(#call) ? -1 : ((int (*) parameters) dlsym(RTLD_NEXT, #call)) arguments; }
WRAP(fsync, (int file), (file))
WRAP(flock, (int file, int how), (file, how))
WRAP(rename, (const char* a, const char* b), (a, b))
WRAP(linkat, (int a, const char* b, int c, const char* d, int e), (a, b, c, d, e))
int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  if ((flags & O_TMPFILE) == O_TMPFILE && refused("O_TMPFILE")) return -1;
  return openat(AT_FDCWD, path, flags, va_arg(rest, int));
}
"""
START = """
import os, signal, sys, gaussprop
path = sys.argv[1] + "/model"

def save(value):
    gaussprop.Linear([[value] * 300]).save(path)

def start(work, before="", sent=0):
    if child := os.fork():
        return child
    os.environ.update(BEFORE=before, SIGNAL=str(int(sent)))
    work()
    os._exit(0)

def state():
    saved = os.path.exists(path) and gaussprop.load(path).propagate(MEAN, COV).mean[0] / 300
    return saved, len(set(os.listdir(sys.argv[1])) - {"model"})

MEAN, COV = [1.0] * 300, [[0.0] * 300] * 300
"""


@pytest.fixture(scope="module")
def shim(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shim")
    (folder / "shim.c").write_text(SHIM)
    run(
        "cc", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "shim.c", "-o", "shim.so", "-ldl", cwd=folder
    )
    return f"{os.environ.get('LD_PRELOAD', '')} {folder / 'shim.so'}"


@pytest.fixture
def check(run_python, shim, tmp_path):
    def check(script, lacks):
        run_python("-c", START + script, tmp_path, LD_PRELOAD=shim, LACKS=lacks)

    return check


def test_a_killed_save_leaves_no_file(check):
    script = """
for old in False, 1:
    for call in "fsync", "flock", "linkat":
        assert os.wait4(start(lambda: save(2), call, signal.SIGKILL), 0)[1] == signal.SIGKILL
        assert state() == (old, 0), call
    save(1)
"""
    check(script, "")


@pytest.mark.parametrize("lacks", ["", "O_TMPFILE", "linkat"])
def test_the_next_save_removes_what_a_killed_one_could_not(check, lacks):
    script = """
save(1)
for _ in range(3):
    assert os.wait4(start(lambda: save(2), "rename", signal.SIGKILL), 0)[1] == signal.SIGKILL
    assert state() == (1, 1)
save(3)
assert state() == (3, 0)
"""
    check(script, lacks)


@pytest.mark.parametrize("lacks", ["", "O_TMPFILE", "O_TMPFILE flock"])
@pytest.mark.parametrize("call", ["flock", "fsync", "rename"])
def test_a_save_neither_waits_for_a_stalled_one_nor_spoils_it(check, lacks, call):
    script = f"""
save(1)
stalled = start(lambda: save(2), {call!r}, signal.SIGSTOP)
assert os.WIFSTOPPED(os.waitpid(stalled, os.WUNTRACED)[1])
try:
    save(3)
    assert state()[0] == 3
finally:
    os.kill(stalled, signal.SIGCONT)
assert os.waitpid(stalled, 0)[1] == 0
assert state() == (2, 0)
"""
    check(script, lacks)


@pytest.mark.parametrize("lacks", ["", "O_TMPFILE"])
def test_many_processes_may_save_to_one_path(check, lacks):
    script = """
def work(value):
    for _ in range(30):
        save(value)
        gaussprop.load(path)

children = [start(lambda: work(value)) for value in range(1, 5)]
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
assert state() in [(value, 0) for value in range(1, 5)]
"""
    check(script, lacks)


def test_a_failed_save_removes_its_named_file(check):
    script = """
save(1)
os.environ["LACKS"] += " fsync"
try:
    save(2)
except OSError as error:
    assert error.filename == path
assert state() == (1, 0)
"""
    check(script, "O_TMPFILE")
