"""Starts two Ray nodes on loopback, prints their address, and ends when its input does.

`ray start` cannot be kept on loopback, and reports to its makers that statistics are off.
"""

import sys

from reprise.serve.cluster import connect

SIZES = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200 << 20}

with connect(**SIZES) as head:
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    address = head.address_info["gcs_address"]
    ports = {"dashboard_agent_listen_port": 0}
    settings = RayParams(gcs_address=address, node_ip_address="127.0.0.1", **SIZES | ports)
    second = Node(settings, head=False)
    print(address, flush=True)
    sys.stdin.read()
    second.kill_all_processes(check_alive=False)
