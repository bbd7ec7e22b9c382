"""The library as plain CMake builds it, with no Python, and the hosts' programs."""

import shutil
import sys
from pathlib import Path

import pytest

import gaussprop
from reference.gp_problems import problem

ROOT = Path(__file__).parents[2]
# It is kept between runs, so that only the first compiles the whole core.
BUILD = ROOT / "build" / "native"


@pytest.fixture(scope="session")
def build_library(run):
    def build(shared, mex=""):
        run(
            *("cmake", "-S", ROOT, "-B", BUILD, f"-DBUILD_SHARED_LIBS={shared}"),
            *(f"-DGAUSSPROP_MEX={mex}", "-DGAUSSPROP_WERROR=ON", "-DCMAKE_INSTALL_LIBDIR=lib"),
            "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON",
            "-DCMAKE_CXX_COMPILER_LAUNCHER=" + ("ccache" if shutil.which("ccache") else ""),
            # Eigen's headers come from the system, or else from the test extra.
            "-DCMAKE_PREFIX_PATH=" + ";".join(filter(None, sys.path)),
        )
        jobs = gaussprop.get_config()["threads"]
        run("cmake", "--build", BUILD, "--parallel", jobs, CCACHE_BASEDIR=ROOT)
        return BUILD

    return build


@pytest.fixture(scope="session")
def prefixes(run, build_library, tmp_path_factory):
    """The library of each kind, installed into an empty folder and then moved."""
    found = {}
    for kind in "shared", "static":
        first = tmp_path_factory.mktemp("prefix")
        run("cmake", "--install", build_library(kind == "shared"), "--prefix", first)
        found[kind] = first.rename(first.with_name(f"{kind} prefix"))
    return found


@pytest.fixture(scope="session", params=["static", "shared"])
def prefix(request, prefixes):
    return prefixes[request.param]


@pytest.fixture(scope="session")
def build_project(run, tmp_path_factory):
    """Build a stand-alone CMake project against a prefix, and return the folder of its programs."""

    def build(source, prefix):
        folder = tmp_path_factory.mktemp("project")
        flags = "-Wall -Wextra -Wpedantic -Werror"
        run("cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", CFLAGS=flags)
        run("cmake", "--build", folder)
        return folder

    return build


@pytest.fixture(scope="session")
def gp():
    return gaussprop.GaussianProcess(*problem(30, 3, 2), prior_mean=[0.5, -1.0])
