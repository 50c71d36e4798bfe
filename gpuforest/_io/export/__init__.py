"""Models for other runtimes. See docs/guide/serving.md.

`onnx` and `treelite` each need the package of that name, and share `limits`.
"""
