"""The benchmarks, the study and the tables behind the figures in the docs."""
