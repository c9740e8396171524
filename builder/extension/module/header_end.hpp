// The last thing in a precompiled header, which tells opforge-inspect that the rest has been read.
static_assert(true, "");
