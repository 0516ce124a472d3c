import re

import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

from cli.support import execute


def infer(client, inputs, binary=True, **options):
    entries = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in inputs.items()
    ]
    return client.infer("model", entries, **options)


def listening_hosts():
    lines = execute("ss", "--no-header", "--listening", "--numeric", "--tcp").stdout.splitlines()
    return {re.sub(r"^\[::ffff:|\]?:\d+$", "", line.split()[3]) for line in lines}
