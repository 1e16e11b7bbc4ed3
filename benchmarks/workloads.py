"""Writes one of the speed benchmark's work dirs: python workloads.py NAME FOLDER"""

import csv
import json
import shutil
import sys
from pathlib import Path

import torch

RUN = "output/output_20260101_000000_000000_1_bench"
CYCLE = (torch.bfloat16, torch.float32, torch.float16)
CODES = {torch.float16: 6, torch.float32: 7, torch.bfloat16: 8}
WEIGHT = (38344, 2048)
FIXTURES = Path(__file__).parent.parent / "fixtures"


def noisy_pair(shape, dtype):
    """Passing, but not bit-identical."""
    golden = torch.randn(shape)
    return (golden * (1 + 1e-4 * torch.randn(shape))).to(dtype), golden.to(dtype)


def save(folder, name, buffer, golden):
    stem = folder / RUN / "tensor" / f"{name}_1"
    stem.parent.mkdir(parents=True, exist_ok=True)
    buffer.view(torch.uint8).numpy().tofile(f"{stem}.data")
    shape = "x".join(map(str, golden.shape))
    header = f"key,value\ndtype,{CODES[buffer.dtype]}\nshape,{shape}\n"
    Path(f"{stem}.csv").write_text(f"{header}element_count,{buffer.numel()}\n")
    torch.save(golden, folder / f"golden_{name}.pt")


def cycling(folder, count, shape):
    for number in range(count):
        save(folder, f"{number}_x", *noisy_pair(shape, CYCLE[number % 3]))


def weight(folder, dtype, variant):
    actual, golden = noisy_pair(WEIGHT, torch.float32)
    match variant:
        case "transposed":
            golden = golden.t().contiguous().t()
        case "sliced":
            golden = torch.nn.functional.pad(golden, (64, 64))[:, 64:-64]
        case "padded":
            actual = torch.nn.functional.pad(actual, (0, 256, 0, 56))
        case "scale":
            actual *= 0.75
        case "shift":
            actual = actual.roll(3, 0)
        case "unwritten":
            actual[-8:] = 0
        case "region":
            actual[:, -48:] = torch.randn(WEIGHT[0], 48)
        case "reorder":
            actual = actual[:, torch.randperm(WEIGHT[1])].contiguous()
        case "nonfinite":
            actual[torch.rand(WEIGHT) < 0.3] = torch.nan
        case "near_miss":
            rtol, atol = (5e-3, 5e-2) if dtype is torch.bfloat16 else (1e-3, 1e-4)
            actual += (torch.rand(WEIGHT) - 0.5) * 4 * (golden.abs() * rtol + atol)
        case "unrelated":
            actual = torch.randn(WEIGHT)
    save(folder, "1_x", actual.to(dtype), golden.to(dtype))


def huge(folder, power):
    """bf16, with a planted error every 2**20 elements, so that the counts can be checked."""
    actual, golden = (side.repeat(1 << power - 22) for side in noisy_pair(1 << 22, torch.bfloat16))
    actual[(1 << 20) - 1 :: 1 << 20] += 0.25
    save(folder, "1_x", actual.view(-1, 4096), golden.view(-1, 4096))
    (folder / "planted.json").write_text(json.dumps({"warn_count": 1 << power - 20}))


def long_index(folder):
    """A recorded run whose first loop body is repeated until the op index has 200,000 rows."""
    shutil.copytree(FIXTURES / "pypto-0.2.0/two_loops", folder)
    (index,) = folder.glob("output/*/verify*/verify_result_metadata.csv")
    header, *rows = csv.reader(index.read_text().splitlines())
    loop, offset, opcode = map(header.index, ("loopInfo", "offset", "opCode"))
    body = [row for row in rows if row[loop] == "loop_idx_0=0"]
    with index.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for step in range(2, 2 + 200_000 // len(body)):
            for row in body:
                row = [cell.replace("~~0~", f"~~{step}~") for cell in row]
                row[loop] = f"loop_idx_0={step}"
                if row[opcode] == "ASSEMBLE" and "~10003~" in "".join(row):
                    row[offset] = f"[{16 * step}, 0]"
                writer.writerow(row)
        writer.writerows(rows)


def write(name, folder):
    torch.manual_seed(0)
    match name.split("-"):
        case ["tiles"]:
            cycling(folder, 12, (128, 512))
        case ["weights"]:
            cycling(folder, 3, WEIGHT)
        case ["many"]:
            cycling(folder, 2000, (16, 64))
        case ["huge", power]:
            huge(folder, int(power))
        case ["fp32", variant]:
            weight(folder, torch.float32, variant)
        case ["bf16", variant]:
            weight(folder, torch.bfloat16, variant)
        case ["index"]:
            long_index(folder)


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
