"""What is behind opforge.cpp_extension.

PyTorch's own module still reads the arguments, writes the inline sources and works out the flags,
so those are right for every release. opforge takes over where it would write a file for ninja.
"""
