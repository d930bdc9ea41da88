"""The image that the `run` beside this has built, a node to run it on, and a store."""
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from containers import Node
from harness import needs
from servers import Store


@dataclass
class Image:
    root: Path
    entrypoint: list
    env: list


@pytest.fixture(scope="session")
def image(public):
    needs.root()
    needs.that(os.environ.get("LREC_IMAGE"), "LREC_IMAGE names no image")
    (public / "oci").mkdir()
    subprocess.run(["tar", "-xf", os.environ["LREC_IMAGE"], "-C", public / "oci"], check=True)
    subprocess.run([needs.program("umoci"), "unpack", "--image", f"{public}/oci:latest",
                    public / "bundle"], check=True)
    process = json.loads((public / "bundle/config.json").read_text())["process"]
    return Image(public / "bundle/rootfs", process["args"], process["env"])


@pytest.fixture
def node(shell):
    instance = Node(shell)
    yield instance
    instance.close()


@pytest.fixture
def store(shell, image):
    return Store(shell, image)
