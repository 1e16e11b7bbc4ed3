"""Names the formats that we do not read. Saving such a file again would not help."""

import re
from pathlib import Path

from ...errors import UnreadableError

LFS_MAGIC = b"version https://git-lfs"
SUFFIXES = (".pt", ".pth", ".bin", ".npy", ".npz", ".safetensors")
"""Of those that we do read."""
REMEDY = (
    "Convert its tensors with torch.save or numpy.save. `diff` reads .pt, .pth, .npy, .npz, "
    ".safetensors and raw .bin files, and PyPTO's and msprobe's dumps."
)
_LONG_MAGICS = {
    rb"GGUF(.\0\0\0|\0\0\0.)": "a GGUF file",
    rb"(fm|tj)gg.\0\0\0": "a GGML file",
    rb"\x89HDF\r\n\x1a\n": "an HDF5 file",
    rb"MATLAB \d\.\d": "a MATLAB file",
    rb"ARROW1\0\0": "an Arrow file",
}
_SHORT_MAGICS = {
    rb"GGUF": "a GGUF file",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"PAR1": "a Parquet file",
    rb"\x08[\x03-\x14]\x12.(pytorch|onnx|tf2onnx)": "an ONNX model",
    rb"\x1f\x8b\x08": "a gzip archive",
}
BY_SUFFIX = {
    ".gguf": "a GGUF file",
    ".ggml": "a GGML file",
    ".onnx": "an ONNX model",
    ".pb": "a protobuf file, as of TensorFlow or ONNX",
    ".tflite": "a TensorFlow Lite model",
    ".keras": "a Keras model",
    ".h5": "an HDF5 file",
    ".hdf5": "an HDF5 file",
    ".om": "an Ascend offline model",
    ".mindir": "a MindSpore model",
    ".pdparams": "a PaddlePaddle file",
    ".msgpack": "a MessagePack file, as of Flax",
    ".engine": "a TensorRT engine",
    ".mat": "a MATLAB file",
    ".parquet": "a Parquet file",
}
# These are as often something else, so only a file that the user names is taken for one.
_BY_COMMON_SUFFIX = {
    ".ckpt": "a checkpoint, as of MindSpore or TensorFlow",
    ".pkl": "a Python pickle",
    ".pickle": "a Python pickle",
    ".tar": "a tar archive",
    ".csv": "a CSV file",
    ".json": "a JSON file",
    ".txt": "a text file",
}


def refuse_foreign(path: Path, head: bytes) -> None:
    """For a file that does not begin as one of ours."""
    if head.startswith(LFS_MAGIC) and path.suffix.lower() not in BY_SUFFIX:
        return
    # Raw values can begin with any few bytes.
    magics = _LONG_MAGICS if path.suffix == ".bin" else _LONG_MAGICS | _SHORT_MAGICS
    named = (what for magic, what in magics.items() if re.match(magic, head, re.DOTALL))
    if what := next(named, (BY_SUFFIX | _BY_COMMON_SUFFIX).get(path.suffix.lower())):
        raise UnreadableError(f"{path.name} is {what}, a format that we do not read. {REMEDY}")
    if path.suffix not in SUFFIXES and head:
        raise UnreadableError(f"{path.name} is in no format that we read. {REMEDY}")
