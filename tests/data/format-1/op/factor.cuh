constexpr float factor = FACTOR;
