#!/usr/bin/env python3
"""Compares the planner's times on an H100 with NVIDIA's measured tables. It needs pyarrow.

pip download --no-deps aiconfigurator-core==0.12.0
"""

import argparse
import importlib
import statistics
import subprocess
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TABLES = "aiconfigurator_core/systems/data/h100_sxm"
LEAST_SIDE = 512


def rows_of(wheel: Path, table: str) -> list[dict[str, Any]]:
    with zipfile.ZipFile(wheel) as archive, archive.open(f"{TABLES}/{table}") as file:
        return list(importlib.import_module("pyarrow.parquet").read_table(file).to_pylist())


def report(program: Path, name: str, measured_ms: dict[str, float]) -> None:
    printed = subprocess.run(
        [program], input="\n".join(measured_ms), capture_output=True, text=True, check=True
    )
    pairs = zip(printed.stdout.split(), measured_ms.values(), strict=True)
    errors = [abs(float(seconds) * 1e3 / ms - 1) for seconds, ms in pairs]
    within = sum(error <= 0.1 for error in errors) / len(errors)
    print(f"| {name} | {len(errors):,} | {statistics.median(errors):.1%} | {within:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/planner_times")
    options = parser.parse_args()
    print("| Work | Sizes | Median error | Within 10% |\n| --- | --- | --- | --- |")
    products = {
        f"product {row['m']} {row['n']} {row['k']}": row["latency"]
        for row in rows_of(options.wheel, "gemm/vllm/0.24.0/gemm_perf.parquet")
        if row["gemm_dtype"] == "bfloat16" and min(row["m"], row["n"], row["k"]) >= LEAST_SIDE
    }
    report(options.program, "BF16 products", products)
    collectives = {
        f"{row['op_name'].replace('alltoall', 'all_to_all')} {row['num_gpus']} {row['message_size']}": row[
            "latency"
        ]
        for row in rows_of(options.wheel, "comm/nccl/2.29.2/nccl_perf.parquet")
        if row["nccl_dtype"] == "half"
    }
    report(options.program, "Collectives", collectives)


if __name__ == "__main__":
    main()
