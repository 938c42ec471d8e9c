"""Prints the dependencies in a pyproject.toml, with those of some extras."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(sys.argv[1]).read_text())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[2].split(",") if name]
print(*project["dependencies"], *(line for extra in extras for line in extra), sep="\n")
