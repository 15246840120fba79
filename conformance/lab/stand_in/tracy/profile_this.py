#!/usr/bin/env python3
"""Stands in for the script that ttperf starts, which only passes its command on to the profiler."""

import argparse
import os
import subprocess
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("-n")
parser.add_argument("-c")
options = parser.parse_args()
profiler = next(Path(__file__).parent.glob("*main*.py"))
command = f"python3 {profiler} -v -r -p -n {options.n} -m '{options.c}'"
subprocess.run(command, shell=True, env=os.environ | {"TT_METAL_DEVICE_PROFILER": "1"})
