"""The gate's side of the ptxas wrapper, which binds an ACF to the kernels that it is valid for."""
