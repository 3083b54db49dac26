"""From a model to a `Trace`. `load` builds what a config names, `live` takes an object and `pt2` reads a file.

`model` captures a module by the run in eager/, and turns to `exported` for what that cannot follow.
"""
