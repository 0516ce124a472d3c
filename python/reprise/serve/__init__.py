"""Serves a model over HTTP: `python -m reprise.serve MODEL`. It needs the extra `serve`.

`application` holds the routes, and hands each call to one of the `pool`'s processes, in which a
`worker` holds the model. `local` runs that on uvicorn, and `deployment` on Ray Serve.
"""
