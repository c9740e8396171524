#pragma once

/// Marks what libopforge exports. Everything else in the library is private.
#define OPFORGE_API __attribute__((visibility("default")))
