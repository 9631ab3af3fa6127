"""Benchmark output in each supported shape."""

SHAPES = """
### dim = 64, causal = False ###
Ref fwd: 2.000ms, 250.0 TFLOPS
Ours fwd: 1.000ms, 500.0 TFLOPS
Ours bwd: 3.000ms, 400.0 TFLOPS

### dim = 64, causal = True ###
Ref fwd: nanms, 0.0 TFLOPS
Ours fwd: 500.000us, 500.0 TFLOPS
"""
