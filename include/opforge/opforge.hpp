#pragma once

#include "opforge/attention.hpp"
#include "opforge/builder.hpp"
#include "opforge/cpu_optimizers.hpp"
#include "opforge/device_buffer.hpp"
#include "opforge/fused_adam.hpp"
#include "opforge/fused_lamb.hpp"
#include "opforge/gradient_clipper.hpp"
#include "opforge/transformer.hpp"
