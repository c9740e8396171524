opforge_layer(cache opforge_support)
target_link_libraries(opforge_cache PRIVATE deps::hiredis deps::sqlite)
