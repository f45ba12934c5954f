"""C++ kernels. Each folder here builds one extension module."""
