"""Parse benchmark output into cases with units and samples."""
