#pragma once

#include "opforge/builder.hpp"
#include "opforge/device_buffer.hpp"
#include "opforge/fused_adam.hpp"
