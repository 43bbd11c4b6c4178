"""The benchmarks. Without this file, the tests would import the `benchmarks` of pyarrow 17."""
