"""`reportgen run`: watches an unchanged script. docs/run.md describes it.

In each Python process of the script, `site/sitecustomize` opens a `journal`. Once torch is imported, `hooks` tell
the `watcher` of each step, and the `plan` says which steps it records. These need only Python and torch.

In the command's own process, `earlier` finds the steps that the baseline recorded, `launch` runs the script, and
`gather` turns the journals into a config's sections.
"""
