"""The HCL language: syntax, values and evaluation. It knows nothing of jobs."""
