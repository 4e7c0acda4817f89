"""Writes the cases of a suite that are not there yet."""

import argparse
import importlib
import sys
import traceback
from pathlib import Path

import torch

import cases

SUITES = ("models", "varied", "layers", "kinds", "zoo", "converted", "rules")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    arguments = parser.parse_args()
    recipes: dict[str, cases.Recipe] = importlib.import_module(arguments.suite).RECIPES
    if unknown := [name for name in arguments.names if name not in recipes]:
        parser.error(f"{arguments.suite} has no {', '.join(unknown)}, only {', '.join(recipes)}")
    failed = []
    for name in arguments.names or recipes:
        if (arguments.folder / name / "case.json").exists():
            continue
        print(f"making {name}", file=sys.stderr)
        torch.manual_seed(0)
        try:
            cases.write(arguments.folder / name, recipes[name])
        except Exception:  # One broken export should not hold up the others.
            traceback.print_exc()
            failed.append(name)
    if failed:
        print(f"could not make {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
