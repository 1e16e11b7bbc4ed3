"""Writes inputs that have made other code slow, at any size: python growth_workloads.py NAME N DIR

The long op indexes are a recorded run's, with its loop bodies repeated.
"""

import csv
import re
import shutil
import struct
import sys
from pathlib import Path

TEMPLATE = Path(__file__).parent.parent / "fixtures/pypto-0.2.0/rows_then_columns"
TILE = 16


def copied_run(folder):
    shutil.copytree(TEMPLATE, folder)
    (index,) = folder.glob("output/*/verify*/verify_result_metadata.csv")
    return index, list(csv.DictReader(index.read_text().splitlines()))


def write_index(index, rows):
    with index.open("w", newline="") as file:
        writer = None
        for row in rows:
            if writer is None:
                writer = csv.DictWriter(file, row)
                writer.writeheader()
            writer.writerow(row)


def crossed_tiles(row_count, folder):
    """N row tiles are assembled, and then N column tiles are viewed."""
    index, rows = copied_run(folder)
    bodies = {}
    for row in rows:
        for key in ("inputShape", "inputValidShape", "outputShape", "outputValidShape"):
            row[key] = row[key].replace("32", "{side}")
        bodies.setdefault(row["funcID"], {}).setdefault(row["loopInfo"], []).append(row)
    *loops, last = ([*body.values()][-1] for body in bodies.values())
    count = row_count // sum(map(len, loops))

    def at_step(row, step):
        row = {key: cell.replace("{side}", str(TILE * count)) for key, cell in row.items()}
        if step is not None:
            row["offset"] = row["offset"].replace(str(TILE), str(TILE * step))
            row["loopInfo"] = re.sub(r"=\d+", f"={step}", row["loopInfo"], count=1)
            for key in ("inputTensors", "outputTensor"):
                row[key] = re.sub(r"~~\d+", f"~~{step}", row[key])
        return row

    def expanded():
        for body in loops:
            yield from (at_step(row, step) for step in range(count) for row in body)
        yield from (at_step(row, None) for row in last)

    write_index(index, expanded())


def distinct_lines(op_count, folder):
    """A chain of ops, each on a line of its own, before the run's last."""
    index, rows = copied_run(folder)
    (listing,) = folder.glob("output/*/verify*/*/entry_0.html")
    place, last = next((at, row) for at, row in enumerate(rows) if row["opCode"] == "EXP")
    chain, source = [], last["inputTensors"]
    for number in range(10**6, 10**6 + op_count):
        file = f"{number}~{last['outputTensor']}"
        magics = dict.fromkeys(("opMagic", "tensorMagic", "rawTensorMagic"), number)
        chain.append(last | magics | {"inputTensors": source, "outputTensor": file})
        source = file
    write_index(index, [*rows[:place], *chain, last | {"inputTensors": source}, *rows[place + 1 :]])

    text = listing.read_text()
    entry = re.search(
        r'<div class="indent_\d+"[^\n]*kernel.py:25 [^\n]*\n[^\n]*EXP\([^\n]*\n', text
    )
    entries = (
        entry[0].replace(last["opMagic"], str(10**6 + n)).replace("py:25 ", f"py:{100 + n} ")
        + "</div></div>\n"
        for n in range(op_count)
    )
    listing.write_text(text[: entry.start()] + "".join(entries) + text[entry.start() :])


def loops(count, folder):
    folder.mkdir()
    body = (
        "    for i{0} in pypto.loop((x.shape[0] + 7) // 8):\n"
        "        v{0} = pypto.view(x, [8, 8], [i{0} * 8, 0], valid_shape=[n - i{0}, 8])\n"
        "        out[i{0} * 8 :, :] = v{0}\n"
    )
    head = "import pypto\n@pypto.frontend.jit\ndef kernel(x, n, out):\n"
    (folder / "kernel.py").write_text(head + "".join(map(body.format, range(count))))


def npy_header(length, folder):
    copied_run(folder)
    (folder / "golden_data/golden_1_out.pt").unlink()
    content = b"\x93NUMPY\x02\x00" + struct.pack("<I", length) + b"{}"
    (folder / "golden_data/golden_1_out.npy").write_bytes(content)


def dotted_key(length, folder):
    copied_run(folder)
    (folder / "compare-accuracy.toml").write_text("a." * (length // 2) + "a = 1")


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
