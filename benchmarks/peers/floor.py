"""What one round of all-pairs masking with AES-CTR costs on one core.

Every site expands one AES-256-CTR stream per peer and adds it to its vector, block by
block so that the work stays in cache. Encoding, hashing, signing and I/O are left out.
"""

import argparse
import json
import os
import statistics
import time

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

BLOCK_WORDS = 32_768


def mask(vector: np.ndarray, keys: list[bytes]) -> None:
    zeros = memoryview(bytes(4 * BLOCK_WORDS))
    buffer = bytearray(4 * BLOCK_WORDS + 16)
    words = np.frombuffer(buffer, np.uint32, BLOCK_WORDS)
    streams = [Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor() for key in keys]
    for start in range(0, len(vector), BLOCK_WORDS):
        block = vector[start : start + BLOCK_WORDS]
        for stream in streams:
            stream.update_into(zeros[: block.nbytes], buffer)
            block += words[: len(block)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, required=True)
    parser.add_argument("--dim", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    vector = np.ones(args.dim, np.uint32)
    keys = [os.urandom(32) for _ in range(args.sites - 1)]
    seconds = []
    for _ in range(args.rounds):
        start = time.perf_counter()
        for _ in range(args.sites):
            mask(vector, keys)
        seconds.append(time.perf_counter() - start)
    print(
        json.dumps({"peer": "floor", **vars(args), "seconds_per_round": statistics.median(seconds)})
    )


if __name__ == "__main__":
    main()
