"""Writes one of the speed benchmark's work dirs: python workloads.py NAME FOLDER"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

RUN = "output/output_20260101_000000_000000_1_bench"
CYCLE = (torch.bfloat16, torch.float32, torch.float16)
CODES = {torch.float16: 6, torch.float32: 7, torch.bfloat16: 8}
WEIGHT = (38344, 2048)


def noisy_pair(shape, dtype):
    """Passing, but not bit-identical."""
    golden = torch.randn(shape)
    return (golden * (1 + 1e-4 * torch.randn(shape))).to(dtype), golden.to(dtype)


def save(folder, name, buffer, golden):
    save_dump(folder, f"{name}_1", buffer, golden.shape)
    torch.save(golden, folder / f"golden_{name}.pt")


def save_dump(folder, name, buffer, valid_shape):
    stem = folder / RUN / "tensor" / name
    stem.parent.mkdir(parents=True, exist_ok=True)
    buffer.view(torch.uint8).numpy().tofile(f"{stem}.data")
    shape = "x".join(map(str, valid_shape))
    header = f"key,value\ndtype,{CODES[buffer.dtype]}\nshape,{shape}\n"
    Path(f"{stem}.csv").write_text(f"{header}element_count,{buffer.numel()}\n")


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


def one_gibibyte(folder, tile_count):
    actual, golden = (side.repeat(1000, 1) for side in noisy_pair((64, 4196), torch.float32))
    for stamp, tile in enumerate(actual.chunk(tile_count), 1):
        save_dump(folder, f"1_x_{stamp}", tile, tile.shape)
    torch.save(golden, folder / "golden_1_x.pt")


def two_safetensors(folder):
    folder.mkdir()
    for name, tensor in zip("ab", noisy_pair((874, 2048), torch.float32), strict=True):
        save_file({f"w{n}": tensor.clone() for n in range(300)}, folder / f"{name}.safetensors")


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
        case ["whole"]:
            one_gibibyte(folder, 1)
        case ["aligned"]:
            one_gibibyte(folder, 1000)
        case ["safetensors"]:
            two_safetensors(folder)


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
