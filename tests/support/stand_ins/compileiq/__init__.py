"""Replaces CompileIQ 1.1, whose licence keeps it off machines with no NVIDIA GPU.

It has the interface and the preconditions of the parts that acf-gate calls, and no optimizer.
"""
