"""Records steps inside the user's process, for `record`, `profile` and `reportgen run`.

Apart from `trace_file`, it needs only torch, because `reportgen run` may start another environment's Python.
"""
