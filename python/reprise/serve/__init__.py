"""Serves a model over the KServe v2 HTTP protocol: `python -m reprise.serve MODEL`.

Only `cluster`, `deployment` and `metrics` need the extra `serve`.
"""
