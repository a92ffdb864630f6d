"""Kernels and launch plans that the OpenCL and OpenGL backends share."""
