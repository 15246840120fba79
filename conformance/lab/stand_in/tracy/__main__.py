"""Stands in for `python3 -m tracy`: it takes the same options, and runs the command through a shell.

A test "runs a kernel" by adding `operator,device,nanoseconds` to the file that $STAND_IN_KERNELS names.
"""

import optparse
import os
import subprocess
import tempfile
from pathlib import Path

parser = optparse.OptionParser()
parser.disable_interspersed_args()
for flag in "mprv":
    parser.add_option(f"-{flag}", action="store_true")
parser.add_option("-n")
options, words = parser.parse_args()
assert options.m and options.r and os.environ["TT_METAL_DEVICE_PROFILER"] == "1"

reports = Path("generated/profiler/reports", options.n).resolve()
reports.mkdir(parents=True, exist_ok=True)
folder = Path(tempfile.mkdtemp(dir=reports))
kernels = folder / "kernels"
kernels.touch()
environment = os.environ | {"STAND_IN_KERNELS": str(kernels)}
subprocess.run(f"python3 -m {' '.join(words)}", shell=True, env=environment, start_new_session=True)

if rows := kernels.read_text().splitlines():
    report = folder / f"ops_perf_results_{options.n}.csv"
    lines = [
        "OP TYPE,OP CODE,DEVICE ID,DEVICE KERNEL DURATION [ns]",
        *(f"tt_dnn_device,{row}" for row in rows),
    ]
    report.write_text("\n".join(lines) + "\n")
    print(f"12:00:00.000 | INFO | tracy.process_ops_logs:generate_reports - OPs csv generated at: {report}")
