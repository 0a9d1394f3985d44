"""The networks of jointgaze and the back ends that run them.

Importing this package does not import PyTorch: cached CPU engines run without it.
"""
