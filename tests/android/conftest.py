"""The Kotlin toolchain, and a driver that runs edge/android on the JVM."""

import json
import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from helpers import ROOT, require_program
from tfedge.shipped import get_bundled_model_path

# A conda-forge environment with `kotlin` and `openjdk`, as .ci/run creates it.
TOOLCHAIN = Path(os.environ.get("TFHAND_KOTLIN", ROOT / ".venv" / "kotlin"))
KOTLIN_HOME, JAVA_HOME = TOOLCHAIN / "libexec" / "kotlin", TOOLCHAIN / "lib" / "jvm"
# Debian's build of the org.json API that Android has.
JSON_JAR = Path("/usr/share/java/json-android.jar")
# These runs are too short for the optimizing compiler to pay off.
JVM_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def run_program(*argv, stdin=None):
    environment = {**os.environ, "JAVA_HOME": str(JAVA_HOME), "JAVA_OPTS": " ".join(["-Xmx1g", *JVM_OPTIONS])}
    result = subprocess.run(argv, input=stdin, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="session")
def run_kotlin(build_once):
    """Return `run_calls(kind, calls)`, which gives Replay.kt's result for each call, with a bundled model."""
    require_program(KOTLIN_HOME.is_dir() and JSON_JAR.exists(), "Kotlin and org.json, as .ci/run installs them")

    def compile_sources(directory):
        sources = ROOT / "edge" / "android", ROOT / "tests" / "android"
        run_program(KOTLIN_HOME / "bin" / "kotlinc", "-Werror", "-cp", JSON_JAR, "-d", directory, *sources)

    class_path = build_once("kotlin", compile_sources), JSON_JAR, KOTLIN_HOME / "lib" / "kotlin-stdlib.jar"
    library = Path(find_spec("ai_edge_litert").origin).with_name("libLiteRt.so")
    java = [JAVA_HOME / "bin" / "java", *JVM_OPTIONS, "--enable-native-access=ALL-UNNAMED"]
    java += [f"-Dlitert.library={library}", "-cp", os.pathsep.join(map(str, class_path))]

    def run_calls(kind, calls):
        stdout = run_program(*java, "ReplayKt", get_bundled_model_path(kind), stdin=json.dumps(calls))
        return [json.loads(line) for line in stdout.splitlines()]

    return run_calls
