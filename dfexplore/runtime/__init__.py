"""Builds, runs, times and checks kernels on an OpenCL device."""
