// The file that is compiled for a precompiled header, which Clang's -include puts before it.
